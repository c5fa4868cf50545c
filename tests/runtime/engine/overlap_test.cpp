#include <fmt/format.h>

#include "model/families/registry.h"
#include "partition/gradients.h"
#include "runtime/engine/memory_plan.h"
#include "runtime/engine/pass_buffers.h"
#include "runtime/engine/tracing.h"
#include "tests/partition/simulated_rank.h"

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

void set_one_token(Device& device, Batch& batch) {
  batch.set_sources(device, std::vector<TokenIds>{{5}});
  batch.set_targets(device, std::vector<TokenIds>{{0}}, std::vector<TokenIds>{{6}});
}

// The time of `passes` once warm, over the larger of their compute and their transfers.
double slowdown(bool generates, const std::vector<PassKind>& passes, const Budget& budget, double link_cost) {
  const Model model = scaled_t0();
  const Schedule schedule =
      record_schedule(model, generates ? std::set{PassKind::prefill, PassKind::decode, PassKind::score}
                                       : std::set(passes.begin(), passes.end()));
  SimulatedRank rank(model.parameters(), schedule, budget, link_cost);
  const BatchLimits limits{1, 1, 1, 2, 1, 1, 1, 2 * kPageSlots};
  Allocated<PassBuffers> buffers(rank.device, model, DType::f32, limits);
  set_one_token(rank.device, buffers->batch);
  buffers->batch.step.tokens = buffers->batch.step.sampled = 1;
  const auto run = [&] {
    for (const PassKind kind : passes) {
      const size_t segment = kind == PassKind::score ? schedule.size() - 1 : kind == PassKind::decode ? 1 : 0;
      rank.executor.run(segment, [&](ParameterSource& source) {
        const Pass pass = buffers->pass(source, rank);
        if (kind == PassKind::prefill) model.encode(pass);
        if (kind == PassKind::decode) model.step(pass);
        if (kind == PassKind::score) model.score(pass);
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
  const Schedule schedule = record_schedule(model, {PassKind::train});
  SimulatedRank rank(model.parameters(), schedule, budget, link_cost, stage);
  const BatchLimits limits{1, 1, 1, 1};
  std::optional<TrainingBuffers> buffers;
  const Arena memory = Arena::fitted(
      rank.device, [&](Arena& arena) { buffers.emplace(arena, arena, model, DType::f32, limits, TapePlan()); });
  set_one_token(rank.device, buffers->batch);
  Gradients gradients(rank.device, rank, rank.collectives(), rank.layout, schedule.front().finishes);
  const TrainingPass training{rank, buffers->tape.scratch, &gradients};
  for (int step = 0; step < 3; ++step) {
    gradients.begin(passes);
    for (int64_t done = 0; done < passes; ++done) {
      rank.executor.run(0, [&](ParameterSource& source) {
        const Pass pass = buffers->pass(source, rank, &training);
        model.forward(pass, buffers->tape);
        model.backward(pass, buffers->tape);
      });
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
  using enum PassKind;
  for (const int64_t bucket : {kAutoBucket, Budget::kUnlimited}) {
    for (const double link_cost : kLinkCosts) {
      SCOPED_TRACE(fmt::format("bucket {}, link cost {}", bucket, link_cost));
      const Budget budget{.max_live = 3 * kBlock, .prefetch_bucket = bucket};
      EXPECT_LE(slowdown(false, {prefill, score}, budget, link_cost), 1.1);
      EXPECT_LE(slowdown(true, {decode}, budget, link_cost), 1.1);
      EXPECT_LE(slowdown(true, {prefill, decode, decode, decode, score}, budget, link_cost), 1.1);
    }
  }
}

TEST(Overlap, PinnedUnitsAreSpreadAmongStreamedOnes) {
  using enum PassKind;
  for (int64_t blocks = 4; blocks <= 40; ++blocks) {
    for (const double link_cost : kLinkCosts) {
      SCOPED_TRACE(fmt::format("{} blocks, link cost {}", blocks, link_cost));
      const Budget budget{.max_live = blocks * kBlock, .prefetch_bucket = kAutoBucket};
      EXPECT_LE(slowdown(false, {prefill, score}, budget, link_cost), 1.05);
      EXPECT_LE(slowdown(true, {decode}, budget, link_cost), 1.05);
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
