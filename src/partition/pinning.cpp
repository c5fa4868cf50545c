#include "partition/pinning.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

namespace partita {
namespace {

// Sets the distance of each unit in `cycle`.
void measure_cycle(const std::vector<UnitId>& cycle, const std::vector<int64_t>& unit_sizes,
                   std::vector<int64_t>& distances) {
  for (const UnitId unit : cycle) distances[unit] = 0;
  std::vector<int64_t> last_start(unit_sizes.size(), -1);
  int64_t travelled = 0;
  for (int lap = 0; lap < 2; ++lap) {
    for (const UnitId unit : cycle) {
      if (last_start[unit] >= 0) distances[unit] = std::max(distances[unit], travelled - last_start[unit]);
      last_start[unit] = travelled;
      travelled += unit_sizes[unit];
    }
  }
}

// A segment's first unit comes first: nothing in the segment can hide its gather.
struct Worth {
  bool opens_segment = false;
  int repeated_uses = 0;
  int other_uses = 0;

  bool operator>(const Worth& other) const {
    return std::tie(opens_segment, repeated_uses, other_uses) >
           std::tie(other.opens_segment, other.repeated_uses, other.other_uses);
  }
};

std::vector<Worth> worth_of_units(const Schedule& schedule, size_t unit_count) {
  std::vector<Worth> worth(unit_count);
  for (const Segment& segment : schedule) {
    if (!segment.uses.empty()) worth[segment.uses.front()].opens_segment = true;
    for (const UnitId unit : segment.uses) ++(segment.repeats ? worth[unit].repeated_uses : worth[unit].other_uses);
  }
  return worth;
}

}  // namespace

std::vector<int64_t> reuse_distances(const Schedule& schedule, const std::vector<int64_t>& unit_sizes) {
  std::vector<UnitId> batch;
  for (const Segment& segment : schedule) batch.insert(batch.end(), segment.uses.begin(), segment.uses.end());
  std::vector<int64_t> distances(unit_sizes.size());
  measure_cycle(batch, unit_sizes, distances);
  for (const Segment& segment : schedule) {
    if (segment.repeats) measure_cycle(segment.uses, unit_sizes, distances);
  }
  return distances;
}

std::vector<bool> choose_pinned(const Schedule& schedule, const std::vector<int64_t>& unit_sizes,
                                const std::vector<bool>& eligible, int64_t room) {
  const std::vector<Worth> worth = worth_of_units(schedule, unit_sizes.size());
  std::map<Worth, std::vector<size_t>, std::greater<>> tiers;
  for (const size_t unit : in_order_of_use(schedule, unit_sizes.size())) {
    if (eligible[unit]) tiers[worth[unit]].push_back(unit);
  }

  std::vector<bool> pinned(unit_sizes.size());
  const auto pin_if_it_fits = [&](size_t unit) {
    if (pinned[unit] || unit_sizes[unit] > room) return;
    pinned[unit] = true;
    room -= unit_sizes[unit];
  };
  for (const auto& [tier_worth, units] : tiers) {
    // Pinned units are spread evenly among streamed ones, so that the link has work while they compute.
    int64_t tier_size = 1;
    for (const size_t unit : units) tier_size += unit_sizes[unit];
    const double share = std::min(1.0, static_cast<double>(room) / static_cast<double>(tier_size));
    double credit = 0;
    for (const size_t unit : units) {
      const auto size = static_cast<double>(unit_sizes[unit]);
      credit += share * size;
      if (credit < size / 2) continue;
      pin_if_it_fits(unit);
      if (pinned[unit]) credit -= size;
    }
    for (const size_t unit : units) pin_if_it_fits(unit);
  }
  return pinned;
}

}  // namespace partita
