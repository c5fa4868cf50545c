#pragma once

#include <cstdint>
#include <vector>

#include "core/parameters.h"
#include "partition/offload.h"

namespace partita {

// Consecutive rows of one parameter.
struct RowShare {
  int64_t first = 0;
  int64_t count = 0;
};

// Where one parameter lies. A sharded matrix is cut into equal runs of rows over a group's ranks, the last ones short
// or empty. Every rank stores a full run, so that a gather is one plain all-gather whose result starts with the whole
// matrix. An offloaded matrix counts as sharded even on one rank.
struct ParameterLayout {
  bool sharded = false;
  int64_t first_row = 0;  // of those that this rank owns
  int64_t owned_rows = 0;
  int64_t stored_rows = 0;  // owned, and padding
  int64_t slot_offset = 0;  // bytes from the start of its unit's gathered copy
};

// The sizes of one unit: the matrices that are gathered together, like an FSDP unit.
struct UnitLayout {
  std::vector<ParameterId> matrices;  // those that are not frozen
  std::vector<ParameterId> sharded;   // frozen or not
  bool is_constant = true;            // no step changes a gathered copy
  int64_t size = 0;                   // elements of its sharded parameters, whole; 0 means that it is never gathered
  int64_t slot_bytes = 0;             // room for a gathered copy, padding included
  int64_t foreign_bytes = 0;          // what a gather brings from other ranks, or from offload
  bool offloads_optimizer = false;
};

// How a model is sharded, as one rank sees it: which rows of each weight, gradient and optimizer state the rank holds,
// and in which tier. It holds no memory. The ShardStore, Executor, Gradients and Optimizer all refer to it.
//
// Gradients and optimizer state are sharded over all ranks, and weights over a group of them. Each group holds a whole
// copy, and a rank's rows of a weight include those that it updates. Its replicas, one in each group, hold the same
// rows.
struct Layout {
  // A matrix stays whole below stage 3, if it is one of LoRA's, or if none of its checkpoint tensors has more than
  // `persistence_threshold` elements. `rank` is a Placement's shard. `groups` divides `ranks`, and is 1 if weights are
  // offloaded.
  Layout(ParameterTable table, DType dtype, int rank, int ranks, int64_t persistence_threshold, int stage = 3,
         const Offload& offload = {}, int groups = 1);

  // UnitLayout::size of each unit, for the planner.
  std::vector<int64_t> unit_sizes() const;

  int group_size() const { return ranks / groups; }
  int rank_in_group() const { return rank / groups; }
  int group() const { return rank % groups; }

  bool shards_optimizer() const { return ranks > 1 && stage >= 1; }
  bool shards_gradients() const { return ranks > 1 && stage >= 2; }
  // The rows of a parameter, padded so that every rank has a full run if it belongs to a unit.
  int64_t padded_rows(ParameterId id) const;
  // This rank's run of a unit's matrix, sharded or not. Rank 0 has all of a parameter without a unit.
  RowShare share(ParameterId id) const;
  // The rows that this rank's optimizer steps, and those of its gradient sum with their padding. A frozen parameter has
  // none of either.
  RowShare updated(ParameterId id) const;
  int64_t gradient_rows(ParameterId id) const;

  bool offloads_optimizer(ParameterId id) const;
  // Where the gradients of offloaded units lie. A whole gradient stays off the disk, where a rank's rows of it would
  // not start on a block.
  Tier gradient_tier() const { return ranks > 1 && stage < 2 ? Tier::host : offload.optimizer; }

  ParameterTable table;
  DType dtype;
  int rank;
  int ranks;
  int groups;
  int stage;  // of ZeRO
  Offload offload;
  std::vector<ParameterLayout> parameters;
  std::vector<UnitLayout> units;
  std::vector<ParameterId> small;  // those without a unit that are not frozen
  int64_t model_bytes = 0;
  int64_t owned_bytes = 0;
};

}  // namespace partita
