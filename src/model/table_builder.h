#pragma once

#include <string>
#include <vector>

#include "core/parameters.h"

namespace partita {

// Layers declare their weights here as they are built.
class TableBuilder {
 public:
  UnitId add_unit(std::string name);

  // The named tensors, each [rows, cols], one above the other: one product then serves them all.
  ParameterId add_matrix(UnitId unit, const std::vector<std::string>& names, int64_t rows, int64_t cols);
  ParameterId add_rows(UnitId unit, Piece piece);
  // A vector, or a small table.
  ParameterId add_replicated(std::string name, std::vector<int64_t> shape);

  int64_t largest_unit() const;
  const ParameterTable& table() const { return table_; }

 private:
  ParameterId add(std::vector<Piece> pieces, std::optional<UnitId> unit);

  ParameterTable table_;
};

}  // namespace partita
