#include "partition/planner.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "partition/pinning.h"

namespace partita {
namespace {

// Gives each streamed use of one segment a slot, and issues its gather as early as the slot allows.
class SegmentPlanner {
 public:
  SegmentPlanner(const Segment& segment, const std::vector<int64_t>& unit_sizes, const Budget& budget, const Plan& plan)
      : uses_(segment.uses),
        count_(static_cast<int>(uses_.size())),
        sizes_(unit_sizes),
        budget_(budget),
        pinned_(plan.pinned),
        slots_(plan.slot_count) {}

  // `successor` is the entry of the next segment that has one.
  SegmentPlan plan(const std::optional<Fetch>& entry, const std::optional<Fetch>& successor) {
    plan_ = {entry, std::vector<int>(count_, SegmentPlan::kNoSlot), std::vector<std::vector<Fetch>>(count_ + 1)};
    int last_streamed = count_ - 1;
    while (last_streamed >= 0 && pinned_[uses_[last_streamed]]) --last_streamed;
    if (last_streamed < 0) return plan_;

    bool entered = !entry;
    for (int use = 0; use <= last_streamed; ++use) {
      if (pinned_[uses_[use]]) continue;
      int slot = entered ? slot_keeping(uses_[use], use) : 0;
      if (slot == SegmentPlan::kNoSlot) {
        // Slot 0 is left for the successor's entry, if two others can take turns.
        slot = oldest_slot(use == last_streamed && slots_.size() > 2 ? 1 : 0);
        const int time = issue_time(slot, use);
        plan_.fetches[time].push_back({uses_[use], slot, time == use});
      }
      entered = true;
      plan_.slots[use] = slot;
      slots_[slot] = {uses_[use], use};
    }
    if (successor && slot_keeping(successor->unit, count_) != 0) {
      const int time = issue_time(0, count_);
      plan_.fetches[time].push_back({successor->unit, 0, time == count_ && successor->on_demand});
    }
    return plan_;
  }

 private:
  struct Slot {
    std::optional<UnitId> unit;
    int last_use = -1;
  };

  int slot_keeping(UnitId unit, int use) const {
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (slots_[slot].unit != unit) continue;
      int64_t distance = 0;
      for (int between = slots_[slot].last_use; between < use; ++between) distance += sizes_[uses_[between]];
      if (distance < budget_.max_reuse_distance) return static_cast<int>(slot);
    }
    return SegmentPlan::kNoSlot;
  }

  int oldest_slot(int first) const {
    const auto older = [](const Slot& left, const Slot& right) { return left.last_use < right.last_use; };
    return static_cast<int>(std::min_element(slots_.begin() + first, slots_.end(), older) - slots_.begin());
  }

  // The earliest use before which a gather for `use` may start. Gathers keep the order of their uses.
  int issue_time(int slot, int use) {
    return last_issue_ = budget_.prefetch_bucket > 0 ? std::max(last_issue_, slots_[slot].last_use + 1) : use;
  }

  const std::vector<UnitId>& uses_;
  int count_;
  const std::vector<int64_t>& sizes_;
  const Budget& budget_;
  const std::vector<bool>& pinned_;
  std::vector<Slot> slots_;
  int last_issue_ = 0;
  SegmentPlan plan_;
};

// The first streamed unit, in slot 0.
std::optional<Fetch> entry_of(const Segment& segment, const std::vector<bool>& pinned) {
  const auto first = std::find_if(segment.uses.begin(), segment.uses.end(), [&](UnitId unit) { return !pinned[unit]; });
  if (first == segment.uses.end()) return std::nullopt;
  return Fetch{*first, 0, first == segment.uses.begin()};
}

void divide_budget(const Schedule& schedule, const std::vector<int64_t>& sizes, const Budget& budget, Plan& plan) {
  const int64_t largest = *std::max_element(sizes.begin(), sizes.end());
  const std::vector<int64_t> distances = reuse_distances(schedule, sizes);
  plan.max_live = std::max(budget.max_live, largest);
  plan.sufficient_live = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  std::vector<bool> eligible(sizes.size());
  for (size_t unit = 0; unit < sizes.size(); ++unit) {
    eligible[unit] = sizes[unit] == 0 || distances[unit] < budget.max_reuse_distance;
    if (sizes[unit] > 0) plan.sufficient_reuse_distance = std::max(plan.sufficient_reuse_distance, distances[unit] + 1);
  }
  if (plan.max_live >= plan.sufficient_live && budget.max_reuse_distance >= plan.sufficient_reuse_distance) {
    plan.pinned.assign(sizes.size(), true);
    return;
  }

  // Two slots overlap a gather with compute, and a third evens out the gaps between streamed units. Each displaces a
  // pinned unit and adds traffic, so further ones get only the room that pinning leaves.
  const bool prefetches = budget.prefetch_bucket > 0;
  const int64_t slots = std::min<int64_t>(budget.least_slots, plan.max_live / 4 >= largest ? 3 : 2);
  plan.pinned = choose_pinned(schedule, sizes, eligible, plan.max_live, prefetches ? slots : 1);
  // A decode step that streams so few units has no use for the third.
  const auto streams_few = [&](const Segment& segment) {
    const auto count = std::ranges::count_if(segment.uses, [&](UnitId unit) { return !plan.pinned[unit]; });
    return segment.decodes() && count > 0 && count <= 4;
  };
  if (prefetches && slots == 3 && std::ranges::any_of(schedule, streams_few))
    plan.pinned = choose_pinned(schedule, sizes, eligible, plan.max_live, 2);
  int64_t room = plan.max_live;
  int64_t slot_size = 1;
  int64_t streamed = 0;
  for (size_t unit = 0; unit < sizes.size(); ++unit) {
    if (plan.pinned[unit]) {
      room -= sizes[unit];
    } else {
      slot_size = std::max(slot_size, sizes[unit]);
      ++streamed;
    }
  }
  const int64_t ahead = std::min(budget.prefetch_bucket / slot_size, streamed) + 1;
  const int64_t useful = prefetches ? std::max<int64_t>(3, ahead + 1) : 1;
  plan.slot_count = static_cast<int>(std::min(room / slot_size, useful));
}

// Takes out the uses of in-place segments, and the sizes of the units that are left without a use.
void leave_out_in_place(Schedule& schedule, std::vector<int64_t>& sizes) {
  const std::vector<int64_t> all_sizes = sizes;
  for (Segment& segment : schedule) {
    if (!segment.in_place) continue;
    for (const UnitId unit : std::exchange(segment.uses, {})) sizes[unit] = 0;
  }
  for (const Segment& segment : schedule) {
    for (const UnitId unit : segment.uses) sizes[unit] = all_sizes[unit];
  }
}

}  // namespace

bool SegmentPlan::streams() const {
  return std::any_of(slots.begin(), slots.end(), [](int slot) { return slot != kNoSlot; });
}

Plan make_plan(Schedule schedule, std::vector<int64_t> unit_sizes, const Budget& budget) {
  leave_out_in_place(schedule, unit_sizes);
  Plan plan;
  for (const int64_t size : unit_sizes) plan.gathered.push_back(size > 0);
  divide_budget(schedule, unit_sizes, budget, plan);

  std::vector<std::optional<Fetch>> entries(schedule.size());
  for (size_t index = 0; index < schedule.size() && budget.prefetch_bucket > 0; ++index) {
    entries[index] = entry_of(schedule[index], plan.pinned);
  }
  for (size_t index = 0; index < schedule.size(); ++index) {
    std::optional<Fetch> successor = schedule[index].repeats ? entries[index] : std::nullopt;
    for (size_t offset = 1; !successor && offset <= schedule.size(); ++offset) {
      successor = entries[(index + offset) % schedule.size()];
    }
    plan.segments.push_back(SegmentPlanner(schedule[index], unit_sizes, budget, plan).plan(entries[index], successor));
  }
  return plan;
}

}  // namespace partita
