#include "runtime/engine/memory_plan.h"

#include <gmock/gmock.h>

#include "partition/executor.h"
#include "runtime/engine/pass_buffers.h"
#include "tests/support/tiny_models.h"

namespace partita {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kGibibyte = int64_t{1} << 30;

// `rows` of 512 tokens, each of which generates 128 and is scored on 128.
Capacity summaries(int64_t rows) {
  return {{PassKind::prefill, PassKind::decode, PassKind::score},
          {},
          {rows, rows * 512, rows * 128, 640, rows, 128, rows, rows * 640},
          640};
}

// T0-3B in bf16 is 5.31 GiB. Planning allocates none of it.
class MemoryPlanning : public testing::Test {
 protected:
  MemoryPlanner planner(int ranks, int64_t total, int64_t free) const {
    return {t0_, settings_, {0, ranks, 0, ranks}, {{total, free}, MemoryInfo{64 * kGibibyte, 64 * kGibibyte}}};
  }
  MemoryPlan plan(int ranks, int64_t total_gibibytes, int64_t free_gibibytes, int64_t rows = 1) const {
    return planner(ranks, total_gibibytes * kGibibyte, free_gibibytes * kGibibyte).plan(summaries(rows));
  }

  const Model t0_{spec_of({{"model_type", "t5"},
                           {"vocab_size", 32128},
                           {"d_model", 2048},
                           {"d_ff", 5120},
                           {"d_kv", 64},
                           {"num_heads", 32},
                           {"num_layers", 24},
                           {"feed_forward_proj", "gated-gelu"},
                           {"tie_word_embeddings", false},
                           {"decoder_start_token_id", 0}})};
  EngineSettings settings_{.dtype = DType::bf16, .sharding = {.persistence_threshold = 20480}};
};

TEST_F(MemoryPlanning, KeepsEveryWeightWhenMemoryAllows) {
  const MemoryPlan roomy = plan(4, 80, 79);
  EXPECT_EQ(roomy.layout.model_bytes, int64_t{2} * 2'849'757'184);  // as transformers counts T0-3B
  EXPECT_EQ(roomy.gathers.slot_count, 0);
  EXPECT_THAT(roomy.notices, ElementsAre());
}

TEST_F(MemoryPlanning, StreamsWithinTheFreeMemoryAndDoesNotBlameTheBudget) {
  const MemoryPlan tight = plan(4, 4, 3);
  EXPECT_GT(tight.gathers.slot_count, 1);
  EXPECT_LE(ShardStore::bytes_needed(tight.layout).device + Executor::bytes_needed(tight.layout, tight.gathers) +
                Allocated<PassBuffers>::bytes_needed(t0_, DType::bf16, tight.inference),
            3 * kGibibyte);
  EXPECT_THAT(tight.notices, ElementsAre(HasSubstr("of memory is left")));
}

TEST_F(MemoryPlanning, ChoosesHowToDecodeFromFreeMemory) {
  EXPECT_EQ(plan(4, 80, 79).decoding.strategy, DecodeStrategy::resident);
  EXPECT_EQ(plan(4, 80, 3).decoding.strategy, DecodeStrategy::in_place);
  EXPECT_EQ(plan(4, 3, 3).decoding.strategy, DecodeStrategy::in_place);
  settings_.decoding = DecodeRequest::gather;
  EXPECT_EQ(plan(4, 3, 3).decoding.strategy, DecodeStrategy::streamed);
  settings_.decoding = DecodeRequest::in_place;
  EXPECT_EQ(plan(4, 80, 79).decoding.strategy, DecodeStrategy::in_place);
}

// Many rows exchange more than the weights that they would gather, and few rows less.
TEST_F(MemoryPlanning, DecodesInPlaceOnlyForFewRows) {
  settings_.sharding.budget.max_live = 200'000'000;
  const MemoryPlanner large = planner(4, 8000 * kGibibyte, 8000 * kGibibyte);
  EXPECT_FALSE(large.plan(summaries(4096)).decodes_in_place());
  EXPECT_TRUE(large.plan(summaries(8)).decodes_in_place());
}

TEST_F(MemoryPlanning, LetsTheCacheAndTheActivationsShareTheirMemory) {
  settings_.training.emplace();
  const auto device_bytes = [&](const Capacity& capacity) {
    return planner(4, 800 * kGibibyte, 800 * kGibibyte).plan(capacity).footprint.evaluation.device;
  };
  Capacity both = summaries(16);
  both.passes.insert(PassKind::train);
  both.training = {.sequences = 16, .source_tokens = 8192, .target_tokens = 2048, .longest = 512};
  EXPECT_LT(device_bytes(both), device_bytes(summaries(16)) / 2);
}

TEST_F(MemoryPlanning, CountsOffloadAgainstTheHostsMemory) {
  settings_.offload.parameters.device = OffloadTarget::Device::cpu;
  const MemoryInfo small{2 * kGibibyte, 2 * kGibibyte};
  const auto shortfall = [&](const RankMemory& memory) {
    return MemoryPlanner(t0_, settings_, {}, memory).plan(summaries(1)).shortfall.value_or("none");
  };
  EXPECT_EQ(plan(1, 2, 2).decoding.strategy, DecodeStrategy::streamed);
  EXPECT_THAT(shortfall({small, small}),
              testing::AllOf(HasSubstr("main memory"), HasSubstr("2.00 GiB is free"), HasSubstr("nvme")));
  EXPECT_THAT(shortfall({small}), HasSubstr("5.31 GiB is weights"));
  settings_.offload.parameters.device = OffloadTarget::Device::nvme;
  EXPECT_EQ(shortfall({small}), "none");
}

TEST_F(MemoryPlanning, SaysWhyACapacityCannotFit) {
  EXPECT_THAT(plan(1, 4, 4, /*rows=*/8).shortfall.value_or("none"),
              testing::AllOf(HasSubstr("5.31 GiB is weights"), HasSubstr("4.00 GiB is free"), HasSubstr("(now 8)")));
}

TEST_F(MemoryPlanning, GivesTheKvCacheWhatTheRowsCanUseAndMemoryAllows) {
  EXPECT_EQ(plan(1, 80, 79, /*rows=*/64).inference.cache_slots, 64 * 640);
  const MemoryPlan tight = plan(1, 15, 15, /*rows=*/64);
  EXPECT_FALSE(tight.shortfall);
  EXPECT_LT(tight.inference.cache_slots, 64 * 640);
  EXPECT_GT(tight.footprint.total().device, 13 * kGibibyte);
  EXPECT_LT(tight.footprint.total().device, 15 * kGibibyte);
}

// Two values a token for each of 32 heads of 64, in bf16, in each of 24 blocks.
TEST_F(MemoryPlanning, CountsTheKvCacheThatTheLayersDeclare) {
  const auto bytes = [&](int64_t slots) {
    Capacity capacity = summaries(4);
    capacity.inference.cache_slots = slots;
    return planner(1, 80 * kGibibyte, 80 * kGibibyte).plan(capacity).footprint.evaluation.device;
  };
  EXPECT_EQ(bytes(4096) - bytes(3072), int64_t{2} * 32 * 64 * 2 * 24 * 1024);
}

TEST(Capacity, CoversEachOfItsParts) {
  const Capacity generating{{PassKind::prefill, PassKind::decode}, {}, {8, 90, 0, 40, 8, 20}, 64, 1000};
  const Capacity scoring{{PassKind::train, PassKind::score}, {2, 0, 30, 15}, {3, 0, 200, 70}, 0, 0, 500};
  const Capacity both = covering(generating, scoring);
  EXPECT_EQ(both.passes.size(), 4);
  EXPECT_EQ(both.inference, (BatchLimits{8, 90, 200, 70, 8, 20}));
  EXPECT_EQ(covering(both, generating), both);
  EXPECT_EQ(covering(scoring, both), both);
}

}  // namespace
}  // namespace partita
