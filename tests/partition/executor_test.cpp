#include <numeric>
#include <random>

#include "core/error.h"
#include "model/table_builder.h"
#include "tests/partition/simulated_rank.h"

namespace partita {
namespace {

// Unit i is the one matrix i.
ParameterTable table_of(const std::vector<int64_t>& sizes) {
  const ModelSpec spec;
  TableBuilder builder(spec);
  for (size_t unit = 0; unit < sizes.size(); ++unit) {
    const std::string name = std::to_string(unit);
    builder.add({{name, {sizes[unit]}, 0, sizes[unit]}}, 1, builder.add_unit(name));
  }
  return builder.table();
}

void run(SimulatedRank& rank, size_t segment, const std::vector<UnitId>& uses) {
  rank.executor.run(segment, [&](ParameterSource& source) {
    for (const UnitId unit : uses) {
      Lease(source, unit).linear(unit, {.output = Tensor::dense(nullptr, DType::f32, 1, 1)});
      EXPECT_EQ(rank.last_weight, SimulatedRank::mark_of(std::to_string(unit)));
    }
  });
}

void run_batch(SimulatedRank& rank, const Schedule& schedule, int turns) {
  for (size_t segment = 0; segment < schedule.size(); ++segment) {
    for (int turn = 0; turn < (schedule[segment].repeats ? turns : 1); ++turn) {
      run(rank, segment, schedule[segment].uses);
    }
  }
}

const Schedule kSchedule{{Mode::generate, false, {0, 1, 2, 3}},
                         {Mode::generate, true, {0, 4, 5, 6, 7, 0}},
                         {Mode::forward, false, {0, 4, 5, 6, 7, 0}}};
const std::vector<int64_t> kSizes(8, 100);

TEST(Executor, KeepsRandomTracesWithinTheirBudgets) {
  for (unsigned seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 generator(seed);
    const auto draw = [&](int least, int most) { return std::uniform_int_distribution(least, most)(generator); };
    std::vector<int64_t> sizes(draw(1, 12));
    for (int64_t& size : sizes) size = draw(1, 100);
    Schedule schedule(draw(1, 4));
    for (Segment& segment : schedule) {
      segment = {draw(0, 1) == 0 ? Mode::forward : Mode::generate, draw(0, 2) == 0, std::vector<UnitId>(draw(1, 15))};
      for (UnitId& unit : segment.uses) unit = draw(0, static_cast<int>(sizes.size()) - 1);
    }
    const auto limit = [&] { return draw(0, 3) == 0 ? Budget::kUnlimited : draw(0, 3) * int64_t{draw(0, 250)}; };
    const Budget budget{limit(), limit(), limit(), draw(1, 3)};

    SimulatedRank rank(table_of(sizes), schedule, budget, draw(1, 8) / 4.0);
    for (int batch = 0; batch < 3; ++batch) run_batch(rank, schedule, draw(0, 3));
    const int64_t largest = *std::max_element(sizes.begin(), sizes.end());
    EXPECT_LE(rank.executor.peak_live_bytes() / 4, std::max(budget.max_live, largest));
    for (const auto& [mode, counts] : rank.executor.traces()) EXPECT_EQ(counts.invalidations, 0);
    if (budget.max_live >= 1200 && budget.max_reuse_distance == Budget::kUnlimited) {
      EXPECT_LE(rank.executor.counts().gathered_bytes, rank.layout.model_bytes / 2);
    }
  }
}

// Nothing could move less than the step's weights minus the budget.
TEST(Executor, StreamsLittleMoreThanARepeatingStepMust) {
  for (unsigned seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 generator(seed);
    const auto draw = [&](int least, int most) { return std::uniform_int_distribution(least, most)(generator); };
    std::vector<int64_t> sizes(draw(2, 40));
    const int largest = draw(1, 100);
    for (int64_t& size : sizes) size = int64_t{2} * draw(draw(0, 1) == 0 ? 1 : largest, largest);
    std::vector<UnitId> units(sizes.size());
    std::iota(units.begin(), units.end(), 0);
    const auto some_units = [&] {
      std::shuffle(units.begin(), units.end(), generator);
      return std::vector(units.begin(), units.begin() + draw(1, static_cast<int>(units.size())));
    };
    const Schedule schedule{{Mode::generate, false, some_units()},
                            {Mode::generate, true, some_units()},
                            {Mode::forward, false, some_units()}};
    int64_t weights = 0;
    for (const UnitId unit : schedule[1].uses) weights += sizes[unit];
    const Budget budget{.max_live = draw(0, static_cast<int>(weights)) + draw(0, 1) * draw(0, 600),
                        .prefetch_bucket = draw(0, 2) * int64_t{draw(0, 400)},
                        .least_slots = 2};

    SimulatedRank rank(table_of(sizes), schedule, budget, 1);
    run(rank, 0, schedule[0].uses);
    run(rank, 1, schedule[1].uses);
    const int64_t before = rank.executor.counts().gathered_bytes;
    run(rank, 1, schedule[1].uses);
    // Half of each fp32 unit comes from the other rank.
    const int64_t moved = (rank.executor.counts().gathered_bytes - before) / 2;
    int64_t largest_streamed = 0;
    for (size_t unit = 0; unit < sizes.size(); ++unit) {
      if (!rank.executor.plan().pinned[unit]) largest_streamed = std::max(largest_streamed, sizes[unit]);
    }
    EXPECT_LE(moved, std::max<int64_t>(0, weights - budget.max_live + 3 * largest_streamed));
  }
}

TEST(Executor, PinsWhatItCanOfACycleThatDoesNotFit) {
  std::vector<UnitId> uses(20);
  std::iota(uses.begin(), uses.end(), 0);
  SimulatedRank rank(table_of(std::vector<int64_t>(20, 100)), {{Mode::generate, true, uses}}, {.max_live = 1500}, 1);
  const int64_t before = rank.executor.counts().gathered_bytes;
  run(rank, 0, uses);
  // Twelve units stay and three slots take turns. Half of each other unit comes from the other rank.
  EXPECT_EQ(rank.executor.counts().gathered_bytes - before, 8 * 50 * 4);
}

TEST(Executor, CountsAWrongOrderOnceInItsOwnMode) {
  const std::vector<std::vector<UnitId>> wrong_orders{{0, 4, 6, 5, 7, 0}, {0, 4}, {0, 4, 5, 6, 7, 0, 2}, {3, 2, 1}};
  for (const int64_t max_live : {100, 300, 800}) {
    for (const size_t wrong_segment : {1, 2}) {
      for (const std::vector<UnitId>& wrong : wrong_orders) {
        SimulatedRank rank(table_of(kSizes), kSchedule, {.max_live = max_live}, 1);
        for (size_t segment = 0; segment < kSchedule.size(); ++segment) {
          run(rank, segment, segment == wrong_segment ? wrong : kSchedule[segment].uses);
        }
        run_batch(rank, kSchedule, 2);
        const int64_t misses = rank.executor.counts().prefetch_misses;
        run_batch(rank, kSchedule, 2);

        for (const auto& [mode, counts] : rank.executor.traces()) {
          EXPECT_EQ(counts.invalidations, mode == kSchedule[wrong_segment].mode ? 1 : 0);
          EXPECT_EQ(counts.recorded, 1);
        }
        EXPECT_LE(rank.executor.peak_live_bytes(), 4 * max_live);
        EXPECT_EQ(rank.executor.counts().prefetch_misses > misses, max_live == 100);
      }
    }
  }
}

// The last two lie apart, since a matrix of 100 values is followed by padding.
TEST(Executor, JoinsOnlyMatricesThatStayAndLieEndToEnd) {
  const std::vector<int64_t> sizes{128, 256, 128, 100, 100};
  const Schedule schedule{{Mode::generate, true, {0, 1, 2, 3, 4}}};
  SimulatedRank resident(table_of(sizes), schedule, {}, 1);
  resident.executor.run(0, [&](ParameterSource& source) {
    EXPECT_FALSE(source.can_join({2, 4}));
    ASSERT_TRUE(source.can_join({0, 2}));
    for (const UnitId unit : {0, 1}) const Lease lease(source, unit);
    const Lease last(source, 2);
    const double start = resident.device.compute().now();
    last.linear({0, 2}, {.output = Tensor::dense(nullptr, DType::f32, 1, 1)});
    EXPECT_EQ(resident.last_weight, SimulatedRank::mark_of("0"));
    EXPECT_EQ(resident.device.compute().now() - start, 128 + 256 + 128);
  });

  SimulatedRank streaming(table_of(sizes), schedule, {.max_live = 256}, 1);
  streaming.executor.run(0, [](ParameterSource& source) { EXPECT_FALSE(source.can_join({0, 2})); });
}

TEST(Executor, RefusesAWeightOutsideTheLease) {
  SimulatedRank rank(table_of(kSizes), kSchedule, {}, 1);
  EXPECT_THROW(rank.executor.run(0, [](ParameterSource& source) { Lease(source, 0).linear(1, {}); }), Error);
}

}  // namespace
}  // namespace partita
