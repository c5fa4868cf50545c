#include <fmt/ranges.h>

#include "launcher/console.h"
#include "runtime/forecast/assumed_rows.h"
#include "runtime/forecast/remedies.h"
#include "runtime/forecast/simulation.h"

namespace partita {
namespace {

// Unlike `bench`, it takes a job with a train_file for training even if the job also evaluates.
Task task_to_plan(const Invocation& call, int ranks) {
  const LayeredSettings& job = call.job;
  if (call.workload) {
    Task task = call.workload->make_task(job, ranks);
    task.weights = make_blank_weights();
    return task;
  }
  const bool trains = job["do_train"].flag().value_or(static_cast<bool>(job["train_file"]));
  const bool predicts = !trains && !job["validation_file"] && job["do_predict"].flag().value_or(false);
  auto [task, no_training_rows, no_evaluation_rows] = sketch_task(job,
                                                                  trains     ? Purpose::train
                                                                  : predicts ? Purpose::generate
                                                                             : purpose_of(job),
                                                                  ranks);
  if (no_training_rows) {
    print_note(fmt::format("training is planned for {}, since its data is not read: {}",
                           assume_training_rows(job, task, ranks), *no_training_rows));
  }
  if (no_evaluation_rows) {
    print_note(fmt::format("evaluation is planned for {}, since its data is not read: {}",
                           assume_evaluation_rows(job, task), *no_evaluation_rows));
  }
  return std::move(task);
}

Json memory_by_kind(const Footprint& bytes, int64_t TierBytes::*tier) {
  return {{"weights", bytes.weights.*tier},
          {"gathered_weights", bytes.gathered.*tier},
          {"gradients", bytes.gradients.*tier},
          {"optimizer", bytes.optimizer.*tier},
          {"training_activations", bytes.training.*tier},
          {"evaluation_activations", bytes.evaluation.*tier},
          {"total", bytes.total().*tier}};
}

Json describe_step(const SimulatedStep& step, int ranks) {
  const auto milliseconds = [](double seconds) { return std::round(1e6 * seconds) / 1e3; };
  return {{"ms", milliseconds(step.seconds)},
          {"compute_ms", milliseconds(step.compute_seconds)},
          {"tokens_per_second", std::round(static_cast<double>(step.tokens * ranks) / step.seconds)},
          {"gathered_bytes", step.gathered_bytes},
          {"reduced_bytes", step.reduced_bytes},
          {"exchanged_bytes", step.exchanged_bytes},
          {"disk_bytes", step.disk_bytes}};
}

Json describe_plan(const RunPlan& plan, const Cluster& cluster) {
  const TierBytes total = plan.footprint.total();
  Json result{{"fits", !plan.misfit},
              {"cluster", cluster.describe()},
              {"dtype", name_of(plan.layout.dtype)},
              {"parameter_bytes", plan.layout.model_bytes},
              {"shard_bytes", plan.layout.owned_bytes},
              {"peak_memory_bytes", cluster.memory().on_device(total)},
              {"memory", {{"device", memory_by_kind(plan.footprint, &TierBytes::device)}}}};
  if (total.host > 0) result["memory"]["host"] = memory_by_kind(plan.footprint, &TierBytes::host);
  if (total.disk > 0) result["memory"]["disk"] = memory_by_kind(plan.footprint, &TierBytes::disk);
  if (!plan.batches.empty()) result["batch_size"] = plan.limits.sources;
  if (plan.has(Phase::step)) {
    result["decode_strategy"] = name_of(plan.decoding.strategy);
    result["decode_strategy_reason"] = plan.decoding.reason;
  }
  return result;
}

Json forecast(const Invocation& call) {
  const Cluster cluster(call.job);
  Task task = task_to_plan(call, cluster.ranks);
  const RunPlan plan = draft_run(task, cluster.placement(), cluster.memory());
  for (const std::string& notice : plan.notices) print_note(notice);
  Json result = describe_plan(plan, cluster);
  if (plan.misfit) {
    const std::vector<Remedy> remedies = find_remedies(task, cluster);
    result["changes_that_fit"] = remedies;
    print_note(remedies.empty() ? "the job does not fit, and no setting or number of ranks makes it; shorten its rows"
                                : fmt::format("the job does not fit; the smallest change that would is {}",
                                              fmt::join(remedies.front(), ", ")));
    return result;
  }
  const auto [training, evaluation, decoding] = simulate(task, plan, cluster);
  for (const auto& [name, step] :
       {std::pair{"training_step", training}, {"evaluation_batch", evaluation}, {"decode_step", decoding}}) {
    if (step) result["simulated"][name] = describe_step(*step, cluster.ranks);
  }
  result["step_ms"] = result["simulated"].front()["ms"];
  return result;
}

}  // namespace

int run_plan(const Invocation& call) {
  Json result;
  check_together(call.world, [&] {
    if (call.world.is_root()) result = forecast(call);
  });
  if (call.world.is_root()) print_result(as_text(result));
  return 0;
}

}  // namespace partita
