#include "partition/pinning.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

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

// A decode step's units come first, since it runs most often. Then a segment's first unit does: nothing in the segment
// can hide its gather.
struct Worth {
  bool decodes = false;
  bool opens_segment = false;
  int repeated_uses = 0;
  int other_uses = 0;

  auto operator<=>(const Worth&) const = default;  // NOLINT(modernize-use-nullptr)
};

std::vector<Worth> worth_of_units(const Schedule& schedule, size_t unit_count) {
  std::vector<Worth> worth(unit_count);
  for (const Segment& segment : schedule) {
    if (!segment.uses.empty()) worth[segment.uses.front()].opens_segment = true;
    for (const UnitId unit : segment.uses) {
      ++(segment.repeats ? worth[unit].repeated_uses : worth[unit].other_uses);
      if (segment.decodes()) worth[unit].decodes = true;
    }
  }
  return worth;
}

// The pinned units so far, and what they leave of the budget.
class PinnedSet {
 public:
  PinnedSet(const std::vector<int64_t>& sizes, int64_t max_live, int64_t slots)
      : pinned(sizes.size()), sizes_(sizes), streamed_(sizes.begin(), sizes.end()), left_(max_live), slots_(slots) {
    streamed_.insert(0);
    most_reserved_ = std::min(slots, max_live / std::max<int64_t>(largest_streamed(), 1)) * largest_streamed();
  }

  // Returns whether it was pinned just now.
  bool pin_if_it_fits(size_t unit) {
    if (pinned[unit]) return false;
    streamed_.erase(streamed_.find(sizes_[unit]));
    pinned[unit] = sizes_[unit] <= room();
    if (pinned[unit]) {
      left_ -= sizes_[unit];
    } else {
      streamed_.insert(sizes_[unit]);
    }
    return pinned[unit];
  }

  // Evenly among the units that stream, so that the link has work while the pinned ones compute.
  void pin_spread(const std::vector<size_t>& units) {
    int64_t total = 1;
    for (const size_t unit : units) total += sizes_[unit];
    const double share = std::min(1.0, static_cast<double>(room()) / static_cast<double>(total));
    double credit = 0;
    for (const size_t unit : units) {
      const auto size = static_cast<double>(sizes_[unit]);
      credit += share * size;
      if (credit >= size / 2 && pin_if_it_fits(unit)) credit -= size;
    }
    for (const size_t unit : units) pin_if_it_fits(unit);
  }

  int64_t largest_streamed() const { return *streamed_.rbegin(); }

  std::vector<bool> pinned;

 private:
  int64_t room() const { return left_ - std::min(most_reserved_, slots_ * largest_streamed()); }

  const std::vector<int64_t>& sizes_;
  std::multiset<int64_t> streamed_;
  int64_t left_;
  int64_t slots_;
  int64_t most_reserved_ = 0;
};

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
                                const std::vector<bool>& eligible, int64_t max_live, int64_t slots) {
  const std::vector<Worth> worth = worth_of_units(schedule, unit_sizes.size());
  std::map<Worth, std::vector<size_t>, std::greater<>> tiers;
  for (const size_t unit : in_order_of_use(schedule, unit_sizes.size())) {
    if (eligible[unit]) tiers[worth[unit]].push_back(unit);
  }

  PinnedSet set(unit_sizes, max_live, slots);
  std::vector<size_t> decoding;
  for (const auto& [tier_worth, units] : tiers) {
    if (!tier_worth.decodes) break;
    set.pin_spread(units);
    decoding.insert(decoding.end(), units.begin(), units.end());
  }
  // Pinning the largest unit that streams shrinks the slots, which may make room for one that was passed over.
  const auto pin = [&](size_t unit) { return set.pin_if_it_fits(unit); };
  while (std::any_of(decoding.begin(), decoding.end(), pin)) {
  }

  // While the decode step streams, the others get only what it cannot use, and do not change the slots' size.
  const bool step_streams =
      std::any_of(decoding.begin(), decoding.end(), [&](size_t unit) { return !set.pinned[unit]; });
  for (auto& [tier_worth, units] : tiers) {
    if (tier_worth.decodes) continue;
    if (step_streams) std::erase_if(units, [&](size_t unit) { return unit_sizes[unit] >= set.largest_streamed(); });
    set.pin_spread(units);
  }
  return set.pinned;
}

}  // namespace partita
