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
  return plan_run(task, {0, ranks}, {total, free});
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
  EXPECT_LE(ShardStore::bytes_needed(run.layout) + Executor::bytes_needed(run.layout, run.gathers) +
                Workspace::bytes_needed(task.model->spec(), DType::bf16, run.limits),
            3 * kGibibyte);
  EXPECT_THAT(run.notices, ElementsAre(HasSubstr("of memory is left")));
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
