#include "runtime/run_plan.h"

#include "expect_refusal.h"
#include "partition/executor.h"
#include "runtime/workload.h"

namespace partita {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kGibibyte = int64_t{1} << 30;

// T0-3B in bf16 is 5.31 GiB. Planning allocates none of it.
Task t0_task(int rows) {
  const Workload workload("t0-eval");
  return workload.make_task(LayeredSettings({workload.job()}), rows);
}

RunPlan plan(const Task& task, int ranks, int64_t total, int64_t free) {
  return plan_run(task, {0, ranks, 0, ranks}, {{total, free}, MemoryInfo{64 * kGibibyte, 64 * kGibibyte}});
}

TEST(RunPlan, KeepsEveryWeightWhenMemoryAllows) {
  const RunPlan run = plan(t0_task(1), 4, 80 * kGibibyte, 79 * kGibibyte);
  EXPECT_EQ(run.layout.model_bytes, int64_t{2} * 2'849'757'184);  // as transformers counts T0-3B
  EXPECT_EQ(run.gathers.slot_count, 0);
  EXPECT_THAT(run.notices, ElementsAre());
}

TEST(RunPlan, StreamsWithinTheFreeMemoryAndDoesNotBlameTheBudget) {
  const Task task = t0_task(1);
  const RunPlan run = plan(task, 4, 4 * kGibibyte, 3 * kGibibyte);
  EXPECT_GT(run.gathers.slot_count, 1);
  EXPECT_LE(ShardStore::bytes_needed(run.layout).device + Executor::bytes_needed(run.layout, run.gathers) +
                Workspace::bytes_needed(task.model->spec(), DType::bf16, run.limits),
            3 * kGibibyte);
  EXPECT_THAT(run.notices, ElementsAre(HasSubstr("of memory is left")));
}

TEST(RunPlan, ChoosesHowToDecodeFromTotalMemoryAlone) {
  Task task = t0_task(1);
  const auto strategy = [&](int64_t total, int64_t free) {
    return plan(task, 4, total * kGibibyte, free * kGibibyte).decoding.strategy;
  };
  EXPECT_EQ(strategy(80, 79), DecodeStrategy::resident);
  EXPECT_EQ(strategy(80, 3), DecodeStrategy::streamed);
  EXPECT_THAT(plan(task, 4, 80 * kGibibyte, 3 * kGibibyte).decoding.reason, HasSubstr("free memory does not"));
  EXPECT_EQ(strategy(3, 3), DecodeStrategy::in_place);
  task.engine.decoding = DecodeRequest::gather;
  EXPECT_EQ(strategy(3, 3), DecodeStrategy::streamed);
  task.engine.decoding = DecodeRequest::in_place;
  EXPECT_EQ(strategy(80, 79), DecodeStrategy::in_place);
}

TEST(RunPlan, CountsOffloadAgainstTheHostsMemory) {
  Task task = t0_task(1);
  task.engine.offload.parameters.device = OffloadTarget::Device::cpu;
  const MemoryInfo small{2 * kGibibyte, 2 * kGibibyte};
  EXPECT_EQ(plan(task, 1, small.total, small.free).decoding.strategy, DecodeStrategy::streamed);
  expect_refusal([&] { plan_run(task, {}, {small, small}); }, {"main memory", "2.00 GiB is free", "nvme"});
  expect_refusal([&] { plan_run(task, {}, {small}); }, {"5.31 GiB is weights"});
  task.engine.offload.parameters.device = OffloadTarget::Device::nvme;
  EXPECT_FALSE(draft_run(task, {}, {small}).misfit);
}

TEST(RunPlan, RefusesAJobThatCannotFit) {
  expect_refusal([] { plan(t0_task(1), 1, 4 * kGibibyte, 4 * kGibibyte); },
                 {"5.31 GiB is weights", "4.00 GiB is free"});
}

TEST(RunPlan, ChoosesTheBatchSizeFromTotalMemoryAlone) {
  Task task = t0_task(16);
  task.batch_size.reset();
  EXPECT_EQ(plan(task, 1, 80 * kGibibyte, 8 * kGibibyte).limits.sources, 8);
  EXPECT_EQ(plan(task, 1, 13 * kGibibyte / 2, 13 * kGibibyte / 2).limits.sources, 4);
  expect_refusal([&] { plan(task, 1, 80 * kGibibyte, 13 * kGibibyte / 2); }, {"(now 8)"});
}

}  // namespace
}  // namespace partita
