#pragma once

#include <cstdint>
#include <vector>

#include "partition/trace.h"

// The planner's choice of the units that stay gathered, which it calls pinned; page-locked memory is another matter. On
// a cycle that does not fit, evicting the least recently used would miss every time. Keeping a fixed part and streaming
// the rest moves the fewest bytes.
namespace partita {

// For each unit, the most parameters used from one of its uses up to the next. A unit of a repeating segment is
// measured within that segment.
std::vector<int64_t> reuse_distances(const Schedule& schedule, const std::vector<int64_t>& unit_sizes);

// Chooses among `eligible` units those that save the most gathers. Of `max_live` parameters, it leaves room for `slots`
// of the largest unit that streams, or for one if that is all that fits.
std::vector<bool> choose_pinned(const Schedule& schedule, const std::vector<int64_t>& unit_sizes,
                                const std::vector<bool>& eligible, int64_t max_live, int64_t slots);

}  // namespace partita
