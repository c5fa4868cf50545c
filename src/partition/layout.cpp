#include "partition/layout.h"

#include <algorithm>

#include "core/device.h"

namespace partita {
namespace {

bool persists(const Parameter& parameter, int64_t threshold) {
  return std::all_of(parameter.pieces.begin(), parameter.pieces.end(),
                     [threshold](const Piece& piece) { return piece.stored_size() <= threshold; });
}

}  // namespace

Layout::Layout(ParameterTable table_in, DType dtype_in, int rank, int ranks, int64_t persistence_threshold)
    : table(std::move(table_in)), dtype(dtype_in), units(table.unit_names.size()) {
  for (const Parameter& parameter : table.parameters) {
    const int64_t row_bytes = parameter.cols * size_of(dtype);
    ParameterLayout place{.owned_rows = parameter.rows, .stored_rows = parameter.rows};
    if (ranks > 1 && parameter.unit && !persists(parameter, persistence_threshold)) {
      UnitLayout& unit = units[*parameter.unit];
      place.sharded = true;
      place.stored_rows = ceil_div(parameter.rows, ranks);
      place.first_row = std::min(parameter.rows, rank * place.stored_rows);
      place.owned_rows = std::min(place.stored_rows, parameter.rows - place.first_row);
      place.slot_offset = unit.slot_bytes;
      unit.sharded.push_back(static_cast<ParameterId>(parameters.size()));
      unit.size += parameter.size();
      unit.slot_bytes += round_up(place.stored_rows * ranks * row_bytes, Device::kAlignment);
      unit.foreign_bytes += (parameter.rows - place.owned_rows) * row_bytes;
    }
    model_bytes += parameter.rows * row_bytes;
    owned_bytes += place.owned_rows * row_bytes;
    parameters.push_back(place);
  }
}

std::vector<int64_t> Layout::unit_sizes() const {
  std::vector<int64_t> sizes(units.size());
  std::transform(units.begin(), units.end(), sizes.begin(), [](const UnitLayout& unit) { return unit.size; });
  return sizes;
}

}  // namespace partita
