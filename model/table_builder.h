#pragma once

#include <string>
#include <vector>

#include "core/parameters.h"
#include "model/spec.h"

namespace partita {

// Layers declare their weights here as they are built.
class TableBuilder {
 public:
  // The spec must outlive it. With an adapter, all but the adapter's tensors are frozen.
  explicit TableBuilder(const ModelSpec& spec)
      : adapter_(spec.adapter ? &*spec.adapter : nullptr), table_{.carried = spec.carried} {}

  UnitId add_unit(std::string name);
  // Without a unit, every rank keeps it whole.
  ParameterId add(std::vector<Piece> pieces, int64_t cols, std::optional<UnitId> unit, bool trains = true);
  ParameterId add_vector(std::string name, int64_t size, bool decays = false);
  ParameterId add_experts(std::string name, std::vector<Piece> pieces, int64_t cols, UnitId unit);
  ParameterId add_low_rank(std::vector<Piece> pieces, int64_t cols, UnitId unit);

  // Null without one.
  const AdapterSpec* adapter() const { return adapter_; }
  // Without LoRA's matrices, and without experts, of which a token meets only a few.
  int64_t largest_unit() const;
  const ParameterTable& table() const { return table_; }

 private:
  const AdapterSpec* adapter_;
  ParameterTable table_;
};

}  // namespace partita
