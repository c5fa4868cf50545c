#include "model/table_builder.h"

#include <algorithm>

namespace partita {

UnitId TableBuilder::add_unit(std::string name) {
  table_.unit_names.push_back(std::move(name));
  return static_cast<UnitId>(table_.unit_names.size() - 1);
}

int64_t TableBuilder::largest_unit() const {
  std::vector<int64_t> sizes(table_.unit_names.size() + 1);
  for (const Parameter& parameter : table_.parameters) {
    if (parameter.unit) sizes[*parameter.unit] += parameter.size();
  }
  return *std::max_element(sizes.begin(), sizes.end());
}

ParameterId TableBuilder::add(std::vector<Piece> pieces, int64_t cols, std::optional<UnitId> unit, bool trains) {
  Parameter parameter{.cols = cols, .unit = unit, .trains = trains};
  for (const Piece& piece : pieces) parameter.rows += piece.rows;
  parameter.pieces = std::move(pieces);
  table_.parameters.push_back(std::move(parameter));
  return static_cast<ParameterId>(table_.parameters.size() - 1);
}

}  // namespace partita
