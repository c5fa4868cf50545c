#pragma once

#include <cstdint>
#include <vector>

#include "core/parameters.h"

namespace partita {

// Where one parameter lies. A sharded matrix is cut into equal runs of rows, the last ones short or empty. Every
// rank stores a full run, so that a gather is one plain all-gather whose result starts with the whole matrix.
struct ParameterLayout {
  bool sharded = false;
  int64_t first_row = 0;  // of those that this rank owns
  int64_t owned_rows = 0;
  int64_t stored_rows = 0;  // owned, and padding
  int64_t slot_offset = 0;  // bytes from the start of its unit's gathered copy
};

struct UnitLayout {
  std::vector<ParameterId> sharded;
  int64_t size = 0;           // elements of its sharded parameters, whole; 0 means that it is never gathered
  int64_t slot_bytes = 0;     // room for a gathered copy, padding included
  int64_t foreign_bytes = 0;  // what a gather brings from other ranks
};

// One rank's share of a model.
struct Layout {
  // A matrix stays whole if none of its checkpoint tensors has more than `persistence_threshold` elements.
  Layout(ParameterTable table, DType dtype, int rank, int ranks, int64_t persistence_threshold);

  std::vector<int64_t> unit_sizes() const;

  ParameterTable table;
  DType dtype;
  std::vector<ParameterLayout> parameters;
  std::vector<UnitLayout> units;
  int64_t model_bytes = 0;
  int64_t owned_bytes = 0;
};

}  // namespace partita
