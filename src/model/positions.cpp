#include "model/positions.h"

#include <algorithm>
#include <cmath>

namespace partita {

std::vector<int32_t> position_buckets(const BucketedBiasSpec& spec, bool causal) {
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

}  // namespace partita
