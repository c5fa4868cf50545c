#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "partition/trace.h"

// The gather planner decides, ahead of any pass, which units stay gathered and when each of the others is all-gathered
// into which slot. A slot is a buffer for one unit's whole weights. The Executor carries the plan out.
namespace partita {

// DeepSpeed's stage3_max_live_parameters, stage3_max_reuse_distance and stage3_prefetch_bucket_size. They count
// parameters (elements), not bytes.
struct Budget {
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

  int64_t max_live = kUnlimited;            // gathered copies held at once
  int64_t max_reuse_distance = kUnlimited;  // a copy is kept only if it is needed again within this
  int64_t prefetch_bucket =
      kUnlimited;           // 0: nothing is gathered ahead. More asks for slots in room that pinning leaves
  int64_t least_slots = 3;  // kept from pinning for prefetch, if they fit
};

// One all-gather of a unit into a slot, which evicts what was there.
struct Fetch {
  UnitId unit = 0;
  int slot = 0;
  bool on_demand = false;  // the very next lease needs it, so nothing hides the wait

  bool operator==(const Fetch&) const = default;
};

// The gathers of one segment, and the slot from which each of its uses reads.
struct SegmentPlan {
  static constexpr int kNoSlot = -1;

  // What the segment expects in place when it starts. A repeating segment also ends so, which lets a graph replay it.
  std::optional<Fetch> entry;
  std::vector<int> slots;                   // for each use; kNoSlot for a pinned unit
  std::vector<std::vector<Fetch>> fetches;  // issued before each use, and in one last list after them all

  bool streams() const;
  bool operator==(const SegmentPlan&) const = default;
};

// The gathers of a whole schedule. Pinned units are gathered once and stay until the weights change. The others are
// streamed: they pass through a few slots of equal size.
struct Plan {
  std::vector<bool> pinned;    // by unit; one that is never gathered counts as pinned
  std::vector<bool> gathered;  // by unit: it has sharded matrices, and more than in-place segments use it
  int slot_count = 0;
  std::vector<SegmentPlan> segments;

  int64_t max_live = 0;  // the budget's, raised to the largest unit if it was less
  // The smallest values with which every unit is gathered only once.
  int64_t sufficient_live = 0;
  int64_t sufficient_reuse_distance = 0;

  bool gathers_like(const Plan& other) const {
    return pinned == other.pinned && gathered == other.gathered && slot_count == other.slot_count &&
           segments == other.segments;
  }
};

// `unit_sizes` has each unit's sharded parameters. It is a pure function, so ranks that pass the same values issue the
// same collectives.
Plan make_plan(Schedule schedule, std::vector<int64_t> unit_sizes, const Budget& budget);

}  // namespace partita
