#pragma once

#include <string>
#include <vector>

#include "core/parameters.h"

namespace partita {

// Layers declare their weights here as they are built.
class TableBuilder {
 public:
  UnitId add_unit(std::string name);
  // Without a unit, every rank keeps it whole.
  ParameterId add(std::vector<Piece> pieces, int64_t cols, std::optional<UnitId> unit, bool trains = true);
  ParameterId add_vector(std::string name, int64_t size) { return add({{std::move(name), {size}, 0, size}}, 1, {}); }

  int64_t largest_unit() const;
  const ParameterTable& table() const { return table_; }

 private:
  ParameterTable table_;
};

}  // namespace partita
