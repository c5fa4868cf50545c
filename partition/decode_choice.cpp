#include "partition/decode_choice.h"

#include <fmt/format.h>

#include <algorithm>

namespace partita {
namespace {

double matmul_seconds(const Layout& layout, int64_t weights, int64_t rows, const NominalSpeeds& speeds) {
  return std::max(static_cast<double>(weights * size_of(layout.dtype)) / speeds.memory_bytes,
                  2 * static_cast<double>(weights) * static_cast<double>(rows) / speeds.operations);
}

}  // namespace

std::string_view name_of(DecodeStrategy strategy) {
  return strategy == DecodeStrategy::resident   ? "resident"
         : strategy == DecodeStrategy::streamed ? "streamed"
                                                : "in_place";
}

NominalSpeeds NominalSpeeds::of(bool is_gpu, bool spans_hosts, DType dtype) {
  if (!is_gpu) return {1e10, 1e11, spans_hosts ? 1e9 : 3e9, spans_hosts ? 50e-6 : 10e-6, 5e9};
  return {2.5e12, dtype == DType::f32 ? 4e13 : 5e14, spans_hosts ? 2.5e10 : 1.5e11, spans_hosts ? 30e-6 : 15e-6, 5e10};
}

std::string DecodeCosts::describe() const {
  const auto megabytes = [](int64_t bytes) { return static_cast<double>(bytes) / 1e6; };
  return fmt::format(
      "at nominal speeds, a step takes {:.2f} ms streamed, gathering {:.2f} MB, and {:.2f} ms in place, "
      "exchanging {:.2f} MB",
      1e3 * streamed_seconds, megabytes(gathered_bytes), 1e3 * in_place_seconds, megabytes(exchanged_bytes));
}

DecodeCosts estimate_decoding(const Layout& layout, const Segment& decode, const SegmentPlan& gathers, int64_t rows,
                              const NominalSpeeds& speeds) {
  const int64_t element = size_of(layout.dtype);
  const int64_t others = layout.group_size() - 1;
  const auto matmul = [&](int64_t weights, int64_t count) { return matmul_seconds(layout, weights, count, speeds); };
  const auto transfer = [&](int64_t bytes) {
    return speeds.message_seconds + static_cast<double>(bytes) / speeds.link_bytes;
  };
  DecodeCosts costs;
  const auto exchange = [&](int64_t row_bytes) {
    costs.exchanged_bytes += others * rows * row_bytes;
    costs.in_place_seconds += transfer(others * rows * row_bytes);
  };

  for (const ParameterId id : decode.multiplied) {
    const Parameter& weight = layout.table.parameters[id];
    const ParameterLayout& place = layout.parameters[id];
    costs.streamed_seconds += matmul(weight.size(), rows);
    costs.in_place_seconds +=
        matmul(place.stored_rows * weight.cols, place.sharded ? layout.group_size() * rows : rows);
    if (!place.sharded) continue;
    exchange(weight.cols * element);
    exchange(place.stored_rows * size_of(DType::f32));
  }
  for (const auto& [id, count, chosen] : decode.routed) {
    const Parameter& stack = layout.table.parameters[id];
    const int64_t each = stack.size() / count;
    const auto routed = [&, count = count](int64_t pairs) {
      const int64_t read = std::clamp<int64_t>(pairs, 1, count);
      return matmul(read * each, ceil_div(pairs, read));
    };
    const bool is_sharded = layout.parameters[id].sharded;
    costs.streamed_seconds += routed(rows * chosen);
    costs.in_place_seconds +=
        is_sharded ? routed(layout.group_size() * rows * chosen) / layout.group_size() : routed(rows * chosen);
    if (!is_sharded) continue;
    exchange(chosen * stack.cols * element);
    exchange(chosen * stack.rows / count * size_of(DType::f32));
  }
  for (const ParameterId id : decode.looked_up) {
    if (!layout.parameters[id].sharded) continue;
    exchange(size_of(DType::i32));
    exchange(layout.table.parameters[id].cols * size_of(DType::f32));
  }

  double link_seconds = 0;
  for (const std::vector<Fetch>& fetches : gathers.fetches) {
    for (const Fetch& fetch : fetches) {
      const int64_t bytes = layout.units[fetch.unit].slot_bytes / layout.group_size() * others;
      costs.gathered_bytes += bytes;
      link_seconds += transfer(bytes);
    }
  }
  costs.streamed_seconds = std::max(costs.streamed_seconds, link_seconds);
  return costs;
}

double estimate_link_time(const Layout& layout, const Plan& plan, size_t decode, int64_t rows,
                          const NominalSpeeds& speeds) {
  double seconds = 0;
  for (const std::vector<Fetch>& fetches : plan.segments[decode].fetches) {
    for (const Fetch& fetch : fetches) {
      const UnitLayout& unit = layout.units[fetch.unit];
      const double shard_bytes = static_cast<double>(unit.slot_bytes) / layout.group_size();
      seconds += shard_bytes * (layout.group_size() - 1) / speeds.link_bytes;
      if (layout.offload.weights != Tier::device) seconds += shard_bytes / speeds.offload_bytes;
      if (plan.slot_count == 1) seconds += matmul_seconds(layout, unit.size, rows, speeds);
    }
  }
  return seconds;
}

double estimate_matmul_time(const Layout& layout, const Segment& decode, int64_t rows, const NominalSpeeds& speeds) {
  int64_t weights = 0;
  for (const ParameterId id : decode.multiplied) weights += layout.table.parameters[id].size();
  return matmul_seconds(layout, weights, rows, speeds);
}

}  // namespace partita
