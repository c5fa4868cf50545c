#include "model/layers/positions.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace partita {
namespace {

// The bucket of each distance (key - query) from -max_distance to max_distance. Half of a direction's buckets hold
// one distance each, and the rest widen logarithmically. A causal stack spends them all on the past.
std::vector<int32_t> position_buckets(const BucketedPositions& spec, bool causal) {
  const int per_direction = causal ? spec.buckets : spec.buckets / 2;
  const int exact = per_direction / 2;
  // In fp32 and in this order, as the models were trained: some distances fall exactly on a bucket's edge.
  const auto log_range = static_cast<float>(std::log(static_cast<double>(spec.max_distance) / exact));
  const auto bucket_of = [&](int distance) {
    if (distance < exact) return distance;
    const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) / log_range;
    return std::min(per_direction - 1, exact + static_cast<int>(share * static_cast<float>(per_direction - exact)));
  };

  std::vector<int32_t> buckets;
  for (int distance = spec.max_distance; distance >= 0; --distance) buckets.push_back(bucket_of(distance));
  for (int distance = 1; distance <= spec.max_distance; ++distance) {
    buckets.push_back(causal ? 0 : per_direction + bucket_of(distance));
  }
  return buckets;
}

// [heads, positions]
std::vector<float> alibi_biases(const AlibiPositions& spec, int64_t positions) {
  const auto rounded = [&](float value) { return spec.rounds_to_bf16 ? from_bf16(to_bf16(value)) : value; };
  // A power of two of the heads have slopes that fall evenly to 2^-8, and the others lie between those.
  const auto even_heads = static_cast<int>(std::bit_floor(static_cast<unsigned>(spec.heads)));
  std::vector<float> biases;
  for (int head = 0; head < spec.heads; ++head) {
    const bool between = head >= even_heads;
    const auto base = static_cast<float>(std::exp2((between ? -4.0 : -8.0) / even_heads));
    const float slope = rounded(std::pow(base, static_cast<float>(between ? 2 * (head - even_heads) + 1 : head + 1)));
    for (int64_t key = 0; key < positions; ++key) {
      biases.push_back(spec.scale * rounded(slope * rounded(static_cast<float>(key))));
    }
  }
  return biases;
}

std::vector<float> sinusoids(const SinusoidalPositions& spec, int64_t positions, int64_t width) {
  const int64_t sines = std::ssize(spec.frequencies);
  std::vector<float> values((positions + 1) * width);
  for (int64_t position = 0; position < positions; ++position) {
    for (int64_t col = 0; col < std::min(width, 2 * sines); ++col) {
      const double angle = static_cast<double>(position + spec.offset) * spec.frequencies[col % sines];
      values[position * width + col] = static_cast<float>(col < sines ? std::sin(angle) : std::cos(angle));
    }
  }
  return values;
}

}  // namespace

Tensor take_position_table(Arena& arena, const StackSpec& stack, int64_t longest, int64_t hidden) {
  if (const auto* bucketed = std::get_if<BucketedPositions>(&stack.positions)) {
    return arena.take(DType::i32, 2 * int64_t{bucketed->max_distance} + 1, 1);
  }
  if (std::holds_alternative<SinusoidalPositions>(stack.positions)) return arena.take(DType::f32, longest + 1, hidden);
  const auto* alibi = std::get_if<AlibiPositions>(&stack.positions);
  return alibi != nullptr ? arena.take(DType::f32, alibi->heads, longest) : Tensor();
}

void fill_position_table(Device& device, const StackSpec& stack, const Tensor& table) {
  if (const auto* bucketed = std::get_if<BucketedPositions>(&stack.positions)) {
    device.write(table, position_buckets(*bucketed, stack.causal));
  } else if (const auto* sinusoidal = std::get_if<SinusoidalPositions>(&stack.positions)) {
    device.write(table, sinusoids(*sinusoidal, table.rows - 1, table.cols));
  } else if (const auto* alibi = std::get_if<AlibiPositions>(&stack.positions)) {
    device.write(table, alibi_biases(*alibi, table.cols));
  }
}

}  // namespace partita
