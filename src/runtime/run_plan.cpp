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
constexpr std::string_view kStepFits = "the budget and the device's total memory hold the step's weights";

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
  if (task.dataset.has_loss || task.keeps_logits) phases.push_back(Phase::score);
  return phases;
}

void plan_training(const Task& task, RunPlan& run) {
  if (!task.engine.training) return;
  run.training_limits = task.training_limits;
  if (const std::vector<Example>& examples = task.training_data.examples; !examples.empty()) {
    const TrainingSettings& settings = *task.engine.training;
    settings.learning_rate.check(RowOrder(examples, settings, run.layout.ranks).total_steps());
    run.training_limits = covering(run.training_limits, limits_of_training(examples, settings.micro_batch));
  }
  run.footprint.training = {Learner::activation_bytes(task, run.training_limits)};
  run.footprint.gradients = Gradients::bytes_needed(run.layout);
  run.footprint.optimizer = Optimizer::bytes_needed(run.layout);
}

// On the device, with the reserve.
int64_t bytes_taken(const RunPlan& run, const RankMemory& memory) {
  return memory.on_device(run.footprint.total()) + reserve_of(memory.device);
}

// The logits in main memory: those that are kept, and a row from each rank on its way to the others.
int64_t logit_bytes_on_host(const Task& task, const RunPlan& run) {
  int64_t tokens = 0;
  int64_t longest = 0;
  for (const Example& example : task.dataset.examples) {
    tokens += std::ssize(example.all_inputs);
    longest = std::max(longest, std::ssize(example.all_inputs));
  }
  const int64_t rows = std::ssize(task.dataset.examples);
  const int64_t ranks = run.layout.ranks;
  const int64_t passing = std::min(ranks, rows) * longest;
  int64_t held = longest;
  if (task.held_logits == HeldLogits::one_round) held = passing + std::min(rows, ranks * run.limits.sources) * longest;
  if (task.held_logits == HeldLogits::all_rows) held = passing + tokens;
  if (task.held_logits == HeldLogits::one_padded_array) held = passing + rows * longest;
  return held * task.model->spec().vocabulary * size_of(DType::f32);
}

void cut_batches(const Task& task, const RankMemory& memory, RunPlan& run) {
  for (int64_t size = task.batch_size.value_or(kDefaultBatchSize);; size /= 2) {
    run.batches = make_batches(task.dataset.examples, size);
    run.limits = limits_of(task, run.batches);
    if (run.limits.step_rows() > kLargestBatch) {
      if (!task.batch_size) continue;
      throw InputError(
          "a batch of {} with {} sequences each is more than the limit of {} rows; lower per_device_eval_batch_size",
          run.limits.sources, run.limits.width, kLargestBatch);
    }
    run.footprint.evaluation = {Workspace::bytes_needed(task.model->spec(), run.layout.dtype, run.limits) +
                                (task.generation ? Search::bytes_needed(task, run.limits) : 0)};
    if (task.keeps_logits) {
      run.footprint.evaluation.device += run.limits.target_tokens * task.model->spec().vocabulary * size_of(DType::f32);
      run.footprint.evaluation.host = logit_bytes_on_host(task, run);
    }
    const bool fits = bytes_taken(run, memory) + 2 * largest_slot(run.layout) <= memory.device.total;
    if (task.batch_size || size == 1 || fits) return;
  }
}

std::optional<std::string> find_misfit(const Task& task, const RunPlan& run, const RankMemory& memory) {
  const int64_t logits = run.footprint.evaluation.host;
  if (const int64_t room = spare_host_bytes(run, memory) + logits; room >= 0 && logits > room) {
    return fmt::format(
        "the logits of {} rows take {:.2f} GiB of main memory on every rank, and {:.2f} GiB is left; make them smaller "
        "with preprocess_logits_for_metrics, {}or pass fewer rows",
        task.dataset.examples.size(), gibibytes(logits), gibibytes(room),
        task.held_logits == HeldLogits::one_padded_array ? "set batch_eval_metrics or predict_with_generate, " : "");
  }
  if (const int64_t needed = bytes_taken(run, memory); needed > memory.device.free) {
    const auto& training = task.engine.training;
    return fmt::format(
        "the job needs {:.2f} GiB a rank, of which {:.2f} GiB is weights{}, and {:.2f} GiB is free; use more GPUs, "
        "bf16, offload, {} or shorter lengths. `partita plan` finds the smallest change",
        gibibytes(needed), gibibytes(memory.on_device(run.footprint.state())),
        training ? ", gradients and optimizer state" : "", gibibytes(memory.device.free),
        training ? fmt::format("stage 3, gradient_checkpointing, a smaller per_device_train_batch_size (now {})",
                               training->micro_batch)
                 : fmt::format("a smaller per_device_eval_batch_size (now {})", run.limits.sources));
  }
  const int64_t offloaded = run.footprint.total().host;
  if (!memory.host || offloaded == 0 || spare_host_bytes(run, memory) >= 0) return std::nullopt;
  return fmt::format(
      "offload needs {:.2f} GiB of main memory a rank, and {:.2f} GiB is free; offload to nvme, or use "
      "more hosts",
      gibibytes(offloaded + reserve_of(*memory.host)), gibibytes(memory.host->free));
}

// The plan for the largest budget, up to the user's, whose copies fit in `room` bytes; if none does, the smallest.
Plan fit_gathers(const RunPlan& run, Budget budget, int64_t room) {
  const int64_t element = size_of(run.layout.dtype);
  budget.max_live = std::clamp<int64_t>(room / element, 0, budget.max_live);
  while (true) {
    Plan plan = make_plan(run.schedule, run.layout.unit_sizes(), budget);
    // Slots are a little larger than their parameters, for padding.
    const int64_t excess = Executor::bytes_needed(run.layout, plan) - room;
    if (excess <= 0 || plan.max_live > budget.max_live) return plan;
    budget.max_live -= ceil_div(excess, element);
  }
}

// A second slot displaces a pinned unit. From offload, moving that unit can take longer than all the compute that the
// slot would hide.
Plan choose_gathers(const RunPlan& run, Budget budget, int64_t room, const NominalSpeeds& speeds) {
  Plan overlapped = fit_gathers(run, budget, room);
  if (run.layout.offload.weights == Tier::device || !run.has(Phase::step) || run.has(Phase::train)) return overlapped;
  budget.least_slots = 1;
  Plan lean = fit_gathers(run, budget, room);
  const auto seconds = [&](const Plan& plan) {
    return estimate_offloaded_step(run.layout, plan, run.segment_of(Phase::step), run.limits.step_rows(), speeds);
  };
  // The other phases lose by it, so it takes a clear gain.
  return seconds(lean) < 0.97 * seconds(overlapped) ? lean : overlapped;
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

// Marks the step's segment if it is to run in place. `room` is what all of the device's memory would leave for copies.
std::string choose_decoding(const Task& task, const NominalSpeeds& speeds, int64_t room, RunPlan& run) {
  const size_t segment = run.segment_of(Phase::step);
  Segment& step = run.schedule[segment];
  if (std::ranges::all_of(step.uses, [&](UnitId unit) { return run.layout.units[unit].size == 0; })) {
    return "none of the step's weights is sharded";
  }
  const DecodeRequest request = task.engine.decoding;
  if (request == DecodeRequest::gather) return "decode_strategy is gather";
  if (run.layout.offload.weights != Tier::device) {
    if (request == DecodeRequest::automatic) return "the shards are offloaded, so the step gathers them";
    throw InputError(
        "decode_strategy is in_place, which needs the shards on the device, but offload_param moves them; "
        "keep one of the two");
  }
  if (request == DecodeRequest::in_place) {
    step.in_place = true;
    return "decode_strategy is in_place";
  }
  const SegmentPlan gathers = fit_gathers(run, task.engine.sharding.budget, room).segments[segment];
  if (!gathers.streams()) return std::string(kStepFits);
  const DecodeCosts costs = estimate_decoding(run.layout, step, gathers, run.limits.step_rows(), speeds);
  step.in_place = costs.in_place_seconds < costs.streamed_seconds;
  return costs.describe();
}

DecodeStrategy strategy_of(const RunPlan& run) {
  const size_t step = run.segment_of(Phase::step);
  if (run.schedule[step].in_place) return DecodeStrategy::in_place;
  return run.gathers.segments[step].streams() ? DecodeStrategy::streamed : DecodeStrategy::resident;
}

}  // namespace

RunPlan draft_run(const Task& task, const Placement& placement, const RankMemory& memory) {
  const Sharding& sharding = task.engine.sharding;
  RunPlan run{.layout = Layout(task.model->parameters(), task.engine.dtype, placement.rank, placement.size,
                               sharding.persistence_threshold, sharding.stage,
                               task.engine.offload.for_layout(task.engine.dtype)),
              .phases = phases_of(task)};
  run.schedule = record_schedule(*task.model, run.phases);
  run.footprint.weights = ShardStore::bytes_needed(run.layout);
  plan_training(task, run);
  cut_batches(task, memory, run);

  const auto speeds =
      NominalSpeeds::of(memory.host.has_value(), placement.local_size < placement.size, run.layout.dtype);
  if (run.has(Phase::step)) {
    run.decoding.reason = choose_decoding(task, speeds, memory.device.total - bytes_taken(run, memory), run);
  }
  run.footprint.gathered = Executor::buffer_bytes_needed(run.layout, run.schedule, run.limits.step_rows());
  const int64_t room = memory.device.free - bytes_taken(run, memory);
  run.gathers = choose_gathers(run, sharding.budget, room, speeds);
  run.footprint.gathered.device += Executor::bytes_needed(run.layout, run.gathers);
  if (run.has(Phase::step)) run.decoding.strategy = strategy_of(run);
  if (run.decoding.strategy == DecodeStrategy::streamed && run.decoding.reason == kStepFits) {
    run.decoding.reason += ", but its free memory does not";
  }
  run.misfit = find_misfit(task, run, memory);
  if (!run.misfit) explain_gathers(sharding.budget, room, run);
  return run;
}

int64_t spare_host_bytes(const RunPlan& run, const RankMemory& memory) {
  if (!memory.host) return memory.device.free - bytes_taken(run, memory);
  return memory.host->free - reserve_of(*memory.host) - run.footprint.total().host;
}

RunPlan plan_run(const Task& task, const Placement& placement, const RankMemory& memory) {
  RunPlan run = draft_run(task, placement, memory);
  if (run.misfit) throw InputError("{}", *run.misfit);
  return run;
}

}  // namespace partita
