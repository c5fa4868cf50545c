#include <fmt/format.h>

#include "model/families/registry.h"
#include "partition/gradients.h"
#include "runtime/run_plan.h"
#include "simulated_rank.h"

namespace partita {
namespace {

// T0-3B's proportions, at 1/32 of its width.
Model scaled_t0() {
  const Json config{
      {"model_type", "t5"}, {"vocab_size", 1004}, {"d_model", 64},    {"d_ff", 160},
      {"d_kv", 2},          {"num_heads", 32},    {"num_layers", 24}, {"feed_forward_proj", "gated-gelu"}};
  return Model(describe_model({config, "test"}, [](const std::string&) { return true; }));
}

constexpr int64_t kBlock = int64_t{64} * (8 * 64 + 3 * 160);

// The time of `phases` once warm, over the larger of their compute and their transfers.
double slowdown(bool generates, const std::vector<Phase>& phases, const Budget& budget, double link_cost) {
  const Model model = scaled_t0();
  const Schedule schedule =
      record_schedule(model, generates ? std::vector{Phase::encode, Phase::step, Phase::score} : phases);
  SimulatedRank rank(model.parameters(), schedule, budget, link_cost);
  Workspace workspace(rank.device, model.spec(), DType::f32, {1, 1, 1, 2, 1, 1});
  workspace.set_sources(std::vector<TokenIds>{{5}});
  workspace.set_targets(std::vector<TokenIds>{{0}}, std::vector<TokenIds>{{6}});
  const auto run = [&] {
    for (const Phase phase : phases) {
      const size_t segment = phase == Phase::score ? schedule.size() - 1 : static_cast<size_t>(phase);
      rank.executor.run(segment, [&](ParameterSource& source) {
        const Pass pass{source, rank, workspace};
        if (phase == Phase::encode) model.encode(pass);
        if (phase == Phase::step) model.step(pass, 1);
        if (phase == Phase::score) model.score(pass);
      });
    }
  };
  run();
  const VirtualStream compute = rank.device.compute();
  const VirtualStream transfer = rank.device.transfer();
  run();
  EXPECT_EQ(rank.executor.counts().prefetch_misses, 0);
  return (rank.device.compute().now() - compute.now()) /
         std::max(rank.device.compute().busy() - compute.busy(), rank.device.transfer().busy() - transfer.busy());
}

// The same for the forward and backward of a step of `passes`, after the weights have changed.
double training_slowdown(int stage, int64_t passes, const Budget& budget, double link_cost) {
  const Model model = scaled_t0();
  const Schedule schedule = record_schedule(model, {Phase::train});
  SimulatedRank rank(model.parameters(), schedule, budget, link_cost, stage);
  const BatchLimits limits{1, 1, 1, 1};
  Workspace workspace(rank.device, model.spec(), DType::f32, limits);
  workspace.set_sources(std::vector<TokenIds>{{5}});
  workspace.set_targets(std::vector<TokenIds>{{0}}, std::vector<TokenIds>{{6}});
  const Tape tape(rank.device, model.spec(), DType::f32, limits, /*recomputes=*/false);
  Gradients gradients(rank.device, rank, rank.collectives(), rank.layout, schedule.front().finishes);
  const Training training{rank, gradients, tape};
  for (int step = 0; step < 3; ++step) {
    gradients.begin(passes);
    for (int64_t pass = 0; pass < passes; ++pass) {
      rank.executor.run(0, [&](ParameterSource& source) { model.train({source, rank, workspace, {}, &training}); });
    }
    gradients.complete();
    rank.executor.change_weights([] {});
  }
  EXPECT_EQ(rank.executor.traces().at(Mode::train).invalidations, 0);
  return rank.device.compute().now() / std::max(rank.device.compute().busy(), rank.device.transfer().busy());
}

constexpr auto kAutoBucket = static_cast<int64_t>(0.9 * 64 * 64);
// From a link ten times as fast as compute to one twenty times as slow.
const std::vector<double> kLinkCosts{0.1, 0.5, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 8.0, 20.0};

TEST(Overlap, RoomForThreeBlocksHidesTransfersOrCompute) {
  using enum Phase;
  for (const int64_t bucket : {kAutoBucket, Budget::kUnlimited}) {
    for (const double link_cost : kLinkCosts) {
      SCOPED_TRACE(fmt::format("bucket {}, link cost {}", bucket, link_cost));
      const Budget budget{.max_live = 3 * kBlock, .prefetch_bucket = bucket};
      EXPECT_LE(slowdown(false, {encode, score}, budget, link_cost), 1.1);
      EXPECT_LE(slowdown(true, {step}, budget, link_cost), 1.1);
      EXPECT_LE(slowdown(true, {encode, step, step, step, score}, budget, link_cost), 1.1);
    }
  }
}

// A larger budget goes to pinning, which saves traffic, and not to deeper prefetch. Where the link and compute are
// then evenly matched, each waits for the other a little more.
TEST(Overlap, PinnedUnitsAreSpreadAmongStreamedOnes) {
  using enum Phase;
  for (const int64_t blocks : {6, 12, 20, 32, 40}) {
    for (const double link_cost : kLinkCosts) {
      SCOPED_TRACE(fmt::format("{} blocks, link cost {}", blocks, link_cost));
      const Budget budget{.max_live = blocks * kBlock, .prefetch_bucket = kAutoBucket};
      EXPECT_LE(slowdown(false, {encode, score}, budget, link_cost), 1.2);
      EXPECT_LE(slowdown(true, {step}, budget, link_cost), 1.2);
    }
  }
}

// Reductions can hide only behind backward, which is two thirds of a pass.
TEST(Overlap, BackwardHidesReductions) {
  for (const int stage : {0, 1, 2, 3}) {
    for (const int64_t passes : {1, 3}) {
      for (const int64_t live : {3 * kBlock, Budget::kUnlimited}) {
        for (const double link_cost : {0.1, 0.5, 0.8}) {
          SCOPED_TRACE(fmt::format("stage {}, {} passes, {} live, link cost {}", stage, passes, live, link_cost));
          EXPECT_LE(training_slowdown(stage, passes, {.max_live = live, .prefetch_bucket = kAutoBucket}, link_cost),
                    1.1);
        }
      }
    }
  }
}

}  // namespace
}  // namespace partita
