#include "partition/planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace partita {
namespace {

using SlotContents = std::vector<std::optional<UnitId>>;

// A random schedule and budget, and their plan.
struct PlannedCase {
  explicit PlannedCase(unsigned seed) {
    std::mt19937 generator(seed);
    const auto draw = [&](int least, int most) { return std::uniform_int_distribution(least, most)(generator); };
    sizes.resize(draw(1, 12));
    for (int64_t& size : sizes) size = draw(0, 9) == 0 ? 0 : draw(1, 100);
    schedule.resize(draw(1, 4));
    for (Segment& segment : schedule) {
      segment = {draw(0, 1) == 0 ? Mode::forward : Mode::generate, draw(0, 2) == 0, std::vector<UnitId>(draw(1, 15))};
      for (UnitId& unit : segment.uses) unit = draw(0, static_cast<int>(sizes.size()) - 1);
    }
    const auto limit = [&] { return draw(0, 3) == 0 ? Budget::kUnlimited : draw(0, 3) * int64_t{draw(0, 250)}; };
    budget = {limit(), limit(), limit(), draw(1, 2)};
    plan = make_plan(schedule, sizes, budget);
  }

  // Follows one segment's plan from nothing but its entry. `at_use` sees the slots as each use finds them.
  SlotContents follow(size_t segment, const std::function<void(size_t use, const SlotContents&)>& at_use) const {
    const SegmentPlan& steps = plan.segments.at(segment);
    SlotContents slots(plan.slot_count);
    if (steps.entry) slots.at(steps.entry->slot) = steps.entry->unit;
    for (size_t use = 0; use < steps.fetches.size(); ++use) {
      for (const Fetch& fetch : steps.fetches[use]) slots.at(fetch.slot) = fetch.unit;
      if (use < steps.slots.size()) at_use(use, slots);
    }
    return slots;
  }

  std::vector<int64_t> sizes;
  Schedule schedule;
  Budget budget;
  Plan plan;
};

void for_random_cases(const std::function<void(const PlannedCase&)>& check) {
  for (unsigned seed = 0; seed < 1000 && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    check(PlannedCase(seed));
  }
}

TEST(Planner, ServesEveryUse) {
  for_random_cases([](const PlannedCase& test) {
    for (size_t segment = 0; segment < test.schedule.size(); ++segment) {
      const std::vector<UnitId>& uses = test.schedule[segment].uses;
      size_t served = 0;
      test.follow(segment, [&](size_t use, const SlotContents& slots) {
        const int slot = test.plan.segments[segment].slots[use];
        const UnitId unit = uses.at(use);
        if (test.plan.pinned[unit] ? slot == SegmentPlan::kNoSlot : slots.at(slot) == unit) ++served;
      });
      EXPECT_EQ(served, uses.size());
    }
  });
}

TEST(Planner, FitsPinnedUnitsAndSlotsIntoTheBudget) {
  for_random_cases([](const PlannedCase& test) {
    int64_t pinned = 0;
    int64_t slot_size = 0;
    for (size_t unit = 0; unit < test.sizes.size(); ++unit) {
      if (test.plan.pinned[unit]) {
        pinned += test.sizes[unit];
      } else {
        slot_size = std::max(slot_size, test.sizes[unit]);
      }
    }
    EXPECT_LE(pinned + test.plan.slot_count * slot_size, std::max(test.budget.max_live, std::ranges::max(test.sizes)));
  });
}

TEST(Planner, GathersNothingAheadWithoutABucket) {
  for_random_cases([](const PlannedCase& test) {
    if (test.budget.prefetch_bucket > 0) return;
    for (const SegmentPlan& steps : test.plan.segments) {
      for (const std::vector<Fetch>& fetches : steps.fetches)
        EXPECT_TRUE(std::ranges::all_of(fetches, &Fetch::on_demand));
    }
  });
}

TEST(Planner, KeepsNoCopyAtAReuseDistanceOfZero) {
  for_random_cases([](const PlannedCase& test) {
    const Plan plan = make_plan(test.schedule, test.sizes, {.max_reuse_distance = 0, .prefetch_bucket = 0});
    for (size_t segment = 0; segment < test.schedule.size(); ++segment) {
      const std::vector<UnitId>& uses = test.schedule[segment].uses;
      for (size_t use = 0; use < uses.size(); ++use) {
        EXPECT_EQ(plan.segments[segment].fetches[use].size(), test.sizes[uses[use]] > 0 ? 1 : 0);
      }
    }
  });
}

TEST(Planner, EndsARepeatingSegmentAsItBegan) {
  int checked = 0;
  for_random_cases([&](const PlannedCase& test) {
    for (size_t segment = 0; segment < test.schedule.size(); ++segment) {
      const std::optional<Fetch>& entry = test.plan.segments[segment].entry;
      if (!test.schedule[segment].repeats || !entry) continue;
      EXPECT_EQ(test.follow(segment, [](size_t, const SlotContents&) {}).at(entry->slot), entry->unit);
      ++checked;
    }
  });
  EXPECT_GT(checked, 100);
}

TEST(Planner, NamesTheLeastBudgetThatPinsEverything) {
  for_random_cases([](const PlannedCase& test) {
    const auto pins_all = [&](int64_t live, int64_t distance) {
      return std::ranges::count(make_plan(test.schedule, test.sizes, {live, distance}).pinned, false) == 0;
    };
    const int64_t live = test.plan.sufficient_live;
    const int64_t distance = test.plan.sufficient_reuse_distance;
    EXPECT_TRUE(pins_all(live, distance));
    // A budget is raised to the largest unit.
    if (live == std::ranges::max(test.sizes)) return;
    EXPECT_FALSE(pins_all(live - 1, distance));
    EXPECT_FALSE(pins_all(live, distance - 1));
  });
}

TEST(Planner, GathersNothingForASegmentThatRunsInPlace) {
  const Schedule schedule{{.mode = Mode::generate, .uses = {0, 1}},
                          {.mode = Mode::generate, .repeats = true, .uses = {1, 2}, .in_place = true}};
  const Plan plan = make_plan(schedule, {100, 100, 500}, {.max_live = 100});
  EXPECT_EQ(plan.gathered, (std::vector{true, true, false}));
  EXPECT_EQ(plan.max_live, 100);
  EXPECT_TRUE(plan.segments[0].streams());
  EXPECT_FALSE(plan.segments[1].streams());
}

}  // namespace
}  // namespace partita
