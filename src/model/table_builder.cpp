#include "model/table_builder.h"

#include <algorithm>

namespace partita {

UnitId TableBuilder::add_unit(std::string name) {
  table_.unit_names.push_back(std::move(name));
  return static_cast<UnitId>(table_.unit_names.size() - 1);
}

ParameterId TableBuilder::add_matrix(UnitId unit, const std::vector<std::string>& names, int64_t rows, int64_t cols) {
  std::vector<Piece> pieces;
  pieces.reserve(names.size());
  for (const std::string& name : names) pieces.push_back({name, {rows, cols}, 0, rows});
  return add(std::move(pieces), unit);
}

ParameterId TableBuilder::add_rows(UnitId unit, Piece piece) { return add({std::move(piece)}, unit); }

ParameterId TableBuilder::add_replicated(std::string name, std::vector<int64_t> shape) {
  const int64_t rows = shape.size() == 1 ? 1 : shape.front();
  return add({{std::move(name), std::move(shape), 0, rows}}, std::nullopt);
}

int64_t TableBuilder::largest_unit() const {
  std::vector<int64_t> sizes(table_.unit_names.size() + 1);
  for (const Parameter& parameter : table_.parameters) {
    if (parameter.unit) sizes[*parameter.unit] += parameter.size();
  }
  return *std::max_element(sizes.begin(), sizes.end());
}

ParameterId TableBuilder::add(std::vector<Piece> pieces, std::optional<UnitId> unit) {
  Parameter parameter{.cols = pieces.front().stored_shape.back(), .unit = unit};
  for (const Piece& piece : pieces) parameter.rows += piece.rows;
  parameter.pieces = std::move(pieces);
  table_.parameters.push_back(std::move(parameter));
  return static_cast<ParameterId>(table_.parameters.size() - 1);
}

}  // namespace partita
