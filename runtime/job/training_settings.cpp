#include "runtime/job/training_settings.h"

#include <cmath>

#include "core/error.h"
#include "io/config_file.h"
#include "model/limits.h"
#include "runtime/job/job.h"
#include "runtime/job/metric_names.h"
#include "runtime/job/optimizer_settings.h"
#include "runtime/job/schedule_settings.h"

namespace partita {
namespace {

using Kind = Cadence::Kind;

// train_batch_size = micro-batch x accumulation x ranks decides whichever factor is not stated.
void read_batch(const TrainingKeys& keys, const ConfigSection& config, int ranks, TrainingSettings& settings) {
  const Setting micro = agreed(config["train_micro_batch_size_per_gpu"], keys.per_device_train_batch_size);
  const Setting accumulation = agreed(config["gradient_accumulation_steps"], keys.gradient_accumulation_steps);
  settings.micro_batch = agreed_value(micro, keys.per_device_train_batch_size);
  settings.accumulation = agreed_value(accumulation, keys.gradient_accumulation_steps);

  const Setting total = config.stated("train_batch_size");
  const std::optional<int64_t> rows = total.integer(1, kLargestBatch * kMostAccumulation);
  if (!rows) return;
  if (!micro) {
    settings.micro_batch = *rows / ranks / settings.accumulation;
  } else if (!accumulation) {
    settings.accumulation = *rows / ranks / settings.micro_batch;
  }
  if (settings.micro_batch * settings.accumulation * ranks != *rows) {
    std::string factors = fmt::format("the number of ranks is {}", ranks);
    for (const Setting& factor : {micro, accumulation}) {
      if (factor) factors += ", and " + describe(factor);
    }
    total.refuse(
        fmt::format("it must be micro-batch x accumulation x ranks, where {}; change one, or write \"auto\"", factors));
  }
  if (settings.micro_batch > kLargestBatch) {
    total.refuse(fmt::format("a rank takes at most {} rows at once; raise gradient_accumulation_steps", kLargestBatch));
  }
}

void read_order(const Job& job, TrainingSettings& settings) {
  const TrainingKeys& keys = job.training;
  const std::string_view order = keys.train_sampling_strategy.value();
  settings.shuffles = order != "sequential" && !keys.streaming.value();
  settings.groups_by_length = settings.shuffles && (keys.group_by_length.value() || order == "group_by_length");
  settings.drops_last = job.loss.dataloader_drop_last.value();
  settings.seed = job.general.seed.value();
  settings.data_seed = settings.shuffles ? keys.data_seed.stated().value_or(settings.seed) : settings.seed;
}

// Passing over these would train on other batches than the job asks for.
void refuse_other_batches(const Job& job) {
  const GuardedKeys& keys = job.guarded;
  if (keys.ignore_data_skip.value() && job.checkpoints.resume_from_checkpoint.value().is_on) {
    keys.ignore_data_skip.refuse(
        "resuming always goes on from the checkpoint's row, which takes no time; leave it out");
  }
  if (keys.tp_size.value() > 1) keys.tp_size.refuse("every rank takes rows of its own; leave it out");
  const Settings accelerator = read_named_or_inline_config(keys.accelerator_config.setting());
  require_neutral({accelerator, "split_batches"}, false, "divide per_device_train_batch_size by the number of ranks");
  require_neutral({accelerator.section("gradient_accumulation_kwargs"), "num_steps"}, nullptr,
                  "set gradient_accumulation_steps");
}

Kind read_kind(const ChoiceKey& strategy) {
  const std::string_view name = strategy.value();
  return name == "no" ? Kind::never : name == "steps" ? Kind::steps : name == "epoch" ? Kind::epoch : Kind::best;
}

double read_interval(const NumberKey& key) {
  const double steps = key.value();
  if (steps > 1 && steps != std::floor(steps)) key.refuse("it must be a whole number, or a share under 1");
  return steps;
}

void read_monitoring(const MonitoringKeys& keys, TrainingSettings& settings) {
  const auto logging_interval = [&] {
    const double steps = read_interval(keys.logging_steps);
    if (steps == 0) keys.logging_steps.refuse("it must be above 0");
    return steps;
  };
  settings.logging.kind = read_kind(keys.logging_strategy);
  if (settings.logging.kind == Kind::steps) settings.logging.steps = logging_interval();
  settings.logs_first_step = keys.logging_first_step.value();

  Cadence& evaluation = settings.evaluation;
  evaluation.kind = read_kind(keys.eval_strategy);
  if (evaluation.kind == Kind::steps) {
    const double steps = keys.eval_steps ? read_interval(keys.eval_steps) : 0;
    evaluation = {Kind::steps, steps > 0 ? steps : logging_interval(), /*includes_last_step=*/true};
  }
  if (evaluation.kind != Kind::never) settings.evaluation_delay = keys.eval_delay.value();
  settings.evaluates_on_start = keys.eval_on_start.value();
}

void read_saving(const CheckpointKeys& keys, TrainingSettings& settings) {
  Cadence& saving = settings.saving;
  saving.kind = read_kind(keys.save_strategy);
  if (saving.kind == Kind::steps) saving = {Kind::steps, read_interval(keys.save_steps), /*includes_last_step=*/true};
  if (keys.save_total_limit.stated() > 0) settings.save_total_limit = keys.save_total_limit.stated();
  settings.saves_only_model = keys.save_only_model.value();
}

// The best model can be loaded only if each save follows an evaluation.
void save_after_evaluations(const Key& loads, const Cadence& evaluation, Cadence& saving) {
  if (evaluation.kind != saving.kind) {
    loads.refuse("eval_strategy and save_strategy differ; make them the same, or set save_strategy to best");
  }
  if (saving.kind != Kind::steps || saving.steps == 0) return;
  const double multiple = saving.steps / evaluation.steps;
  if ((saving.steps < 1) != (evaluation.steps < 1) || std::abs(multiple - std::round(multiple)) > 1e-9) {
    loads.refuse(
        fmt::format("save_steps, {}, must then be a multiple of eval_steps, {}, and both counts or both shares",
                    saving.steps, evaluation.steps));
  }
  // Two shares that are rounded apart would no longer be multiples.
  if (saving.steps < 1) {
    saving.steps = evaluation.steps;
    saving.multiple = std::max<int64_t>(1, std::llround(multiple));
  }
}

std::optional<BestModelSettings> read_best_model(const CheckpointKeys& keys, TrainingSettings& settings) {
  const bool loads_at_end = keys.load_best_model_at_end.value();
  const bool saves_best = settings.saving.kind == Kind::best;
  if (loads_at_end && !saves_best)
    save_after_evaluations(keys.load_best_model_at_end, settings.evaluation, settings.saving);
  if (settings.evaluation.kind == Kind::never) {
    if (saves_best) keys.save_strategy.refuse("nothing is evaluated; set eval_strategy");
    return std::nullopt;
  }

  if (!keys.metric_for_best_model && !loads_at_end) {
    if (saves_best) keys.save_strategy.refuse("metric_for_best_model is missing; name one, such as loss");
    return std::nullopt;
  }
  std::string metric = keys.metric_for_best_model.value();
  if (!metric.starts_with("eval_")) metric.insert(0, "eval_");
  return BestModelSettings{metric, keys.greater_is_better.stated().value_or(!should_fall(metric)), loads_at_end};
}

}  // namespace

bool Cadence::is_due(int64_t step, int64_t total_steps, bool ends_epoch) const {
  // transformers ends an epoch where training stops.
  if (kind == Kind::epoch) return ends_epoch || step == total_steps;
  if (kind != Kind::steps) return false;
  const int64_t interval = steps < 1 ? share_of_steps(steps, total_steps) : static_cast<int64_t>(steps);
  return (interval > 0 && step % (interval * multiple) == 0) || (includes_last_step && step == total_steps);
}

TrainingSettings read_training_settings(const Job& job, const ConfigSection& config, int ranks) {
  job.fixed_training.check();
  refuse_other_batches(job);
  TrainingSettings settings;
  settings.averages_tokens = job.training.average_tokens_across_devices.value() || ranks == 1;
  read_batch(job.training, config, ranks, settings);
  read_order(job, settings);
  settings.optimizer = read_optimizer_settings(job.optimizer, config);
  read_schedule(job, config, settings);
  settings.recomputes = job.training.gradient_checkpointing.stated();
  settings.offloads_activations = job.training.activation_offloading.value();
  settings.measures_tokens = job.method.has_trls_defaults;
  settings.has_dropout = !job.training.disable_dropout.value();
  settings.router_loss_weight = job.training.router_aux_loss_coef.stated();
  settings.adds_router_loss = job.method.has_trls_defaults;
  read_objective_settings(job, ranks, settings);
  read_monitoring(job.monitoring, settings);
  read_saving(job.checkpoints, settings);
  settings.best = read_best_model(job.checkpoints, settings);
  return settings;
}

}  // namespace partita
