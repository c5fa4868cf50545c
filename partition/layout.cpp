#include "partition/layout.h"

#include <algorithm>

#include "core/device.h"

namespace partita {
namespace {

bool persists(const Parameter& parameter, int64_t threshold) {
  return parameter.is_low_rank ||
         std::all_of(parameter.pieces.begin(), parameter.pieces.end(),
                     [threshold](const Piece& piece) { return piece.stored_size() <= threshold; });
}

// Spread evenly, so that backward has other work while one unit's gradient goes out.
void mark_offloaded(const ParameterTable& table, double share, std::vector<UnitLayout>& units) {
  double owed = 0;
  for (UnitLayout& unit : units) {
    double size = 0;
    for (const ParameterId id : unit.matrices) size += static_cast<double>(table.parameters[id].size());
    owed += share * size;
    unit.offloads_optimizer = size > 0 && owed > size / 2;
    if (unit.offloads_optimizer) owed -= size;
  }
}

}  // namespace

Layout::Layout(ParameterTable table_in, DType dtype_in, int rank_in, int ranks_in, int64_t persistence_threshold,
               int stage_in, const Offload& offload_in, int groups_in)
    : table(std::move(table_in)),
      dtype(dtype_in),
      rank(rank_in),
      ranks(ranks_in),
      groups(groups_in),
      stage(stage_in),
      offload(offload_in),
      units(table.unit_names.size()) {
  const bool offloads_weights = offload.weights != Tier::device;
  for (const Parameter& parameter : table.parameters) {
    const int64_t row_bytes = parameter.cols * size_of(dtype);
    const auto id = static_cast<ParameterId>(parameters.size());
    if (!parameter.is_frozen) (parameter.unit ? units[*parameter.unit].matrices : small).push_back(id);
    ParameterLayout place{.owned_rows = parameter.rows, .stored_rows = padded_rows(id)};
    if ((ranks > 1 || offloads_weights) && stage == 3 && parameter.unit &&
        !persists(parameter, persistence_threshold)) {
      UnitLayout& unit = units[*parameter.unit];
      place.sharded = true;
      place.stored_rows /= group_size();
      place.first_row = std::min(parameter.rows, rank_in_group() * place.stored_rows);
      place.owned_rows = std::min(place.stored_rows, parameter.rows - place.first_row);
      place.slot_offset = unit.slot_bytes;
      unit.sharded.push_back(id);
      unit.is_constant &= parameter.is_frozen;
      unit.size += parameter.size();
      unit.slot_bytes += round_up(padded_rows(id) * row_bytes, Device::kAlignment);
      unit.foreign_bytes += (parameter.rows - (offloads_weights ? 0 : place.owned_rows)) * row_bytes;
    }
    model_bytes += parameter.rows * row_bytes;
    owned_bytes += place.owned_rows * row_bytes;
    parameters.push_back(place);
  }
  if (offload.optimizer != Tier::device) mark_offloaded(table, offload.optimizer_share, units);
}

std::vector<int64_t> Layout::unit_sizes() const {
  std::vector<int64_t> sizes(units.size());
  std::transform(units.begin(), units.end(), sizes.begin(), [](const UnitLayout& unit) { return unit.size; });
  return sizes;
}

int64_t Layout::padded_rows(ParameterId id) const {
  const Parameter& parameter = table.parameters[id];
  return round_up(parameter.rows, parameter.unit ? ranks : 1);
}

RowShare Layout::share(ParameterId id) const {
  const Parameter& parameter = table.parameters[id];
  const int64_t run = parameter.unit ? ceil_div(parameter.rows, ranks) : parameter.rows;
  const int64_t first = std::min(parameter.rows, rank * run);
  return {first, std::min(run, parameter.rows - first)};
}

int64_t Layout::gradient_rows(ParameterId id) const {
  if (table.parameters[id].is_frozen) return 0;
  return padded_rows(id) / (table.parameters[id].unit && shards_gradients() ? ranks : 1);
}

bool Layout::offloads_optimizer(ParameterId id) const {
  const std::optional<UnitId>& unit = table.parameters[id].unit;
  return unit && units[*unit].offloads_optimizer;
}

RowShare Layout::updated(ParameterId id) const {
  const Parameter& parameter = table.parameters[id];
  if (parameter.is_frozen) return {};
  return parameter.unit && shards_optimizer() ? share(id) : RowShare{0, parameter.rows};
}

}  // namespace partita
