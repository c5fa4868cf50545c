#include "model/table_builder.h"

#include <algorithm>

#include "core/error.h"

namespace partita {
namespace {

// Renames the pieces that the adapter has copies of. Returns whether they are the adapter's.
bool take_from_adapter(const AdapterSpec& adapter, std::vector<Piece>& pieces) {
  for (Piece& piece : pieces) {
    if (const auto copy = adapter.copies.find(piece.name); copy != adapter.copies.end()) piece.name = copy->second;
  }
  const auto is_adapters = [](const Piece& piece) { return AdapterSpec::owns(piece.name); };
  const auto own = std::ranges::find_if(pieces, is_adapters);
  const auto frozen = std::ranges::find_if_not(pieces, is_adapters);
  if (own == pieces.end() || frozen == pieces.end()) return own != pieces.end();
  throw InputError("modules_to_save has {} but not {}, and the two are kept as one matrix; name both or neither",
                   own->name.substr(AdapterSpec::kPrefix.size()), frozen->name);
}

}  // namespace

UnitId TableBuilder::add_unit(std::string name) {
  table_.unit_names.push_back(std::move(name));
  return static_cast<UnitId>(table_.unit_names.size() - 1);
}

int64_t TableBuilder::largest_unit() const {
  std::vector<int64_t> sizes(table_.unit_names.size() + 1);
  for (const Parameter& parameter : table_.parameters) {
    if (parameter.unit && !parameter.is_low_rank && parameter.stack.empty()) sizes[*parameter.unit] += parameter.size();
  }
  return *std::max_element(sizes.begin(), sizes.end());
}

ParameterId TableBuilder::add(std::vector<Piece> pieces, int64_t cols, std::optional<UnitId> unit, bool trains) {
  Parameter parameter{.cols = cols, .unit = unit, .trains = trains, .decays = unit.has_value()};
  for (const Piece& piece : pieces) parameter.rows += piece.rows;
  parameter.is_frozen = adapter_ != nullptr && !take_from_adapter(*adapter_, pieces);
  parameter.trains &= !parameter.is_frozen;
  parameter.pieces = std::move(pieces);
  table_.parameters.push_back(std::move(parameter));
  return static_cast<ParameterId>(table_.parameters.size() - 1);
}

ParameterId TableBuilder::add_vector(std::string name, int64_t size, bool decays) {
  const ParameterId id = add({{std::move(name), {size}, 0, size}}, 1, {});
  table_.parameters[id].decays = decays;
  return id;
}

ParameterId TableBuilder::add_experts(std::string name, std::vector<Piece> pieces, int64_t cols, UnitId unit) {
  const ParameterId id = add(std::move(pieces), cols, unit);
  table_.parameters[id].stack = std::move(name);
  return id;
}

ParameterId TableBuilder::add_low_rank(std::vector<Piece> pieces, int64_t cols, UnitId unit) {
  const ParameterId id = add(std::move(pieces), cols, unit);
  table_.parameters[id].is_low_rank = true;
  return id;
}

}  // namespace partita
