#pragma once

#include <cstdint>
#include <vector>

#include "model/spec.h"

namespace partita {

// The bucket of each distance (key - query) from -max_distance to max_distance. Half of a direction's buckets hold
// one distance each, and the rest widen logarithmically. A causal stack spends them all on the past.
std::vector<int32_t> position_buckets(const BucketedPositions& spec, bool causal);

// [heads, positions]
std::vector<float> alibi_biases(const AlibiPositions& spec, int64_t positions);

}  // namespace partita
