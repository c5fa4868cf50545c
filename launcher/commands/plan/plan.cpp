#include <fmt/ranges.h>

#include "comm/agreement.h"
#include "launcher/commands/bench/made_up_rows.h"
#include "launcher/commands/console.h"
#include "launcher/commands/plan/assumed_rows.h"
#include "launcher/commands/plan/job_plan.h"
#include "launcher/commands/plan/plan_tables.h"
#include "launcher/commands/plan/remedies.h"
#include "launcher/commands/plan/simulation.h"
#include "runtime/data/row_order.h"
#include "runtime/report/run_report.h"

namespace partita {
namespace {

// Returns why `read` failed, if it did.
std::optional<std::string> failure_of(const std::function<void()>& read) {
  try {
    read();
    return std::nullopt;
  } catch (const InputError& error) {
    return error.what();
  }
}

// Unlike `bench`, it takes a job with a train_file for training even if the job also evaluates.
JobOptions options_to_plan(const Job& job) {
  if (!is_supervised(job.method) || job.general.do_train.stated().value_or(static_cast<bool>(job.data.train_file)))
    return {.trains = true};
  if (!job.data.validation_file && job.general.do_predict.value()) return {.evaluation = {.is_prediction = true}};
  return guess_options(job);
}

// From the model's config alone, with weights that have no values. Rows that cannot be read are assumed.
CheckedJob job_to_plan(const Invocation& call, int ranks, bool& has_training_rows) {
  const Job& job = call.job;
  if (call.workload) {
    CheckedJob checked = call.workload->make_job(job, ranks);
    checked.weights = blank_weights(checked.folder);
    return checked;
  }
  const JobOptions options = options_to_plan(job);
  CheckedJob checked{open_model_folder(job.model.model_name_or_path.value(), job.model)};
  checked.folder.load_tokenizer(job.model);
  read_settings(job, options, ranks, checked);
  if (options.trains) checked.folder.choose_adapter(job.adapter);
  checked.weights = blank_weights(checked.folder);
  if (const auto failure = failure_of([&] {
        if (options.trains) checked.set_training_data(read_training_rows(job, options, checked));
        has_training_rows = options.trains;
      })) {
    print_note(fmt::format("training is planned for {}, since its data is not read: {}",
                           assume_training_rows(job, checked, ranks), *failure));
  }
  if (!has_evaluation(job, options, checked)) return checked;
  if (const auto failure = failure_of([&] { checked.set_evaluations(read_eval_sets(job, options, checked)); })) {
    print_note(fmt::format("evaluation is planned for {}, since its data is not read: {}",
                           assume_evaluation_rows(job, checked, ranks), *failure));
  }
  return checked;
}

Json memory_by_kind(const Footprint& bytes, int64_t TierBytes::*tier) {
  Json kinds;
  for (const auto& [name, kind] : bytes.kinds()) kinds[name] = kind.*tier;
  kinds["total"] = bytes.total().*tier;
  return kinds;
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

Json describe_plan(const MemoryPlan& plan, const Cluster& cluster) {
  const TierBytes total = plan.footprint.total();
  Json result{{"fits", !plan.shortfall},
              {"cluster", cluster.describe()},
              {"dtype", name_of(plan.layout.dtype)},
              {"parameter_bytes", plan.layout.model_bytes},
              {"shard_bytes", plan.layout.owned_bytes},
              {"shard_group_size", plan.layout.group_size()},
              {"peak_memory_bytes", cluster.memory().on_device(total)},
              {"memory", {{"device", memory_by_kind(plan.footprint, &TierBytes::device)}}}};
  if (total.host > 0) result["memory"]["host"] = memory_by_kind(plan.footprint, &TierBytes::host);
  if (total.disk > 0) result["memory"]["disk"] = memory_by_kind(plan.footprint, &TierBytes::disk);
  if (plan.capacity.has(PassKind::train)) {
    result["trainable_parameters"] = plan.layout.table.trainable_size();
    result.update(describe_tape(plan));
  }
  if (plan.capacity.inference.sequences > 0) result["batch_size"] = plan.capacity.inference.sequences;
  if (plan.capacity.has(PassKind::decode)) {
    result["kv_cache_tokens"] = plan.inference.cache_slots;
    result["decode_strategy"] = name_of(plan.decoding.strategy);
    result["decode_strategy_reason"] = plan.decoding.reason;
  }
  return result;
}

Json forecast(const Invocation& call) {
  const Cluster cluster(call.job);
  bool has_training_rows = false;
  CheckedJob checked = job_to_plan(call, cluster.ranks, has_training_rows);
  const MemoryPlan plan = plan_on_cluster(checked, cluster);
  for (const EvalSet* set : checked.evaluations()) {
    if (!set->batch_notice.empty() && !plan.shortfall) print_note(set->batch_notice);
  }
  for (const std::string& notice : plan.notices) print_note(notice);
  Json result = describe_plan(plan, cluster);
  if (plan.shortfall) {
    const std::vector<Remedy> remedies = find_remedies(checked, cluster);
    result["changes_that_fit"] = remedies;
    print_note(remedies.empty() ? "the job does not fit, and no setting or number of ranks makes it; shorten its rows"
                                : fmt::format("the job does not fit; the smallest change that would is {}",
                                              fmt::join(remedies.front(), ", ")));
    return result;
  }
  if (call.workload) {
    Dataset training = checked.training_data.whole();
    for (Dataset* data : {&checked.evaluation.data, &training}) call.workload->draw_output_lengths(data->examples);
    checked.training_data = StoredDataset::of(training);
  }
  checked.rewards = {first_token_reward()};
  const auto [training, evaluation, decoding] = simulate(checked, plan, cluster);
  for (const auto& [name, step] :
       {std::pair{"training_step", training}, {"evaluation_batch", evaluation}, {"decode_step", decoding}}) {
    if (step) result["simulated"][name] = describe_step(*step, cluster.ranks);
  }
  result["step_ms"] = result["simulated"].front()["ms"];
  if (const auto& settings = checked.engine.training;
      training && settings && (has_training_rows || settings->max_steps)) {
    const int64_t steps = RowOrder(checked.training_data.examples.shapes(), *settings, cluster.ranks).total_steps();
    result["training_steps"] = steps;
    result["training_hours"] = static_cast<double>(steps) * training->seconds / 3600;
  }
  return result;
}

}  // namespace

int run_plan(const Invocation& call) {
  Json result;
  check_together(call.world, [&] {
    if (call.world.is_root()) result = forecast(call);
  });
  if (call.world.is_root()) print_result(writes_to_person() ? tabulate_plan(result) : as_text(result));
  return 0;
}

}  // namespace partita
