#include "runtime/run_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "partition/executor.h"
#include "runtime/search.h"
#include "runtime/training/learner.h"

namespace partita {
namespace {

constexpr int64_t kDefaultBatchSize = 8;

// Left for what is not planned: libraries' scratch, graphs and communication buffers.
int64_t reserve_of(const MemoryInfo& memory) { return std::min(memory.total / 16, int64_t{1} << 30); }

double gibibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

int64_t largest_slot(const Layout& layout) {
  int64_t bytes = 0;
  for (const UnitLayout& unit : layout.units) bytes = std::max(bytes, unit.slot_bytes);
  return bytes;
}

std::vector<Phase> phases_of(const Task& task) {
  std::vector<Phase> phases;
  if (task.engine.training) phases.push_back(Phase::train);
  if (task.engine.training && task.dataset.examples.empty()) return phases;
  if (task.generation || task.model->spec().encoder) phases.push_back(Phase::encode);
  if (task.generation) phases.push_back(Phase::step);
  if (task.dataset.has_loss) phases.push_back(Phase::score);
  return phases;
}

// Returns the bytes that training needs beside evaluation's.
int64_t plan_training(const Task& task, RunPlan& run) {
  if (!task.engine.training) return 0;
  const RowOrder order(task.training_data.examples, *task.engine.training, run.layout.ranks);
  task.engine.training->learning_rate.check(order.total_steps());
  run.training_limits = order.limits();
  return Learner::bytes_needed(task, run.layout, run.training_limits);
}

// Returns `taken`, and the bytes of the shards, the workspace and the search.
int64_t cut_batches(const Task& task, const MemoryInfo& memory, int64_t taken, RunPlan& run) {
  for (int64_t size = task.batch_size.value_or(kDefaultBatchSize);; size /= 2) {
    run.batches = make_batches(task.dataset.examples, size);
    run.limits = limits_of(task, run.batches);
    if (run.limits.step_rows() > kLargestBatch) {
      if (!task.batch_size) continue;
      throw InputError(
          "a batch of {} with {} sequences each is more than the limit of {} rows; lower per_device_eval_batch_size",
          run.limits.sources, run.limits.width, kLargestBatch);
    }
    const int64_t bytes = taken + ShardStore::bytes_needed(run.layout) +
                          Workspace::bytes_needed(task.model->spec(), run.layout.dtype, run.limits) +
                          (task.generation ? Search::bytes_needed(task, run.limits) : 0);
    if (task.batch_size || size == 1 || bytes + 2 * largest_slot(run.layout) + reserve_of(memory) <= memory.total) {
      return bytes;
    }
  }
}

[[noreturn]] void refuse_size(const Task& task, const RunPlan& run, int64_t needed, int64_t free) {
  int64_t model = ShardStore::bytes_needed(run.layout);
  std::string remedy = fmt::format("a smaller per_device_eval_batch_size (now {})", run.limits.sources);
  if (task.engine.training) {
    model += Gradients::bytes_needed(run.layout) + Optimizer::bytes_needed(run.layout);
    remedy = fmt::format("stage 3, gradient_checkpointing, a smaller per_device_train_batch_size (now {})",
                         task.engine.training->micro_batch);
  }
  throw InputError(
      "the job needs {:.2f} GiB a rank, of which {:.2f} GiB is weights{}, and {:.2f} GiB is free; use more GPUs, bf16, "
      "{} or shorter lengths",
      gibibytes(needed), gibibytes(model), task.engine.training ? ", gradients and optimizer state" : "",
      gibibytes(free), remedy);
}

// The plan for the largest budget, up to the user's, whose copies fit in `room` bytes.
Plan fit_gathers(const RunPlan& run, Budget budget, int64_t room) {
  const int64_t element = size_of(run.layout.dtype);
  budget.max_live = std::min(budget.max_live, room / element);
  while (true) {
    Plan plan = make_plan(run.schedule, run.layout.unit_sizes(), budget);
    // Slots are a little larger than their parameters, for padding.
    const int64_t excess = Executor::bytes_needed(run.layout, plan) - room;
    if (excess <= 0) return plan;
    budget.max_live -= ceil_div(excess, element);
  }
}

void explain_gathers(const Budget& budget, int64_t room, RunPlan& run) {
  const Plan& plan = run.gathers;
  if (plan.max_live > budget.max_live) {
    run.notices.push_back(
        fmt::format("stage3_max_live_parameters is raised from {} to {}, the size of the largest unit", budget.max_live,
                    plan.max_live));
  }
  if (plan.slot_count == 0) return;

  const int64_t whole = Executor::bytes_needed(run.layout, make_plan(run.schedule, run.layout.unit_sizes(), {}));
  if (whole > room) {
    run.notices.push_back(
        fmt::format("weights are gathered again as they are needed: keeping them takes {:.2f} GiB a rank, and {:.2f} "
                    "GiB of memory is left",
                    gibibytes(whole), gibibytes(room)));
    return;
  }
  std::vector<std::string> changes;
  if (budget.max_live < plan.sufficient_live) {
    changes.push_back(fmt::format("stage3_max_live_parameters to {}", plan.sufficient_live));
  }
  if (budget.max_reuse_distance < plan.sufficient_reuse_distance) {
    changes.push_back(fmt::format("stage3_max_reuse_distance to {}", plan.sufficient_reuse_distance));
  }
  run.notices.push_back(
      fmt::format("the budget forces weights to be gathered again, though memory would hold them; to stop that, set {}",
                  fmt::join(changes, " and ")));
}

}  // namespace

RunPlan plan_run(const Task& task, const Placement& placement, const MemoryInfo& memory) {
  const Sharding& sharding = task.engine.sharding;
  RunPlan run{.layout = Layout(task.model->parameters(), task.engine.dtype, placement.rank, placement.size,
                               sharding.persistence_threshold, sharding.stage),
              .phases = phases_of(task)};
  run.schedule = record_schedule(*task.model, run.phases);
  const int64_t fixed = cut_batches(task, memory, plan_training(task, run), run) + reserve_of(memory);
  const int64_t room = memory.free - fixed;
  if (room < largest_slot(run.layout)) refuse_size(task, run, fixed + largest_slot(run.layout), memory.free);
  run.gathers = fit_gathers(run, sharding.budget, room);
  explain_gathers(sharding.budget, room, run);
  return run;
}

}  // namespace partita
