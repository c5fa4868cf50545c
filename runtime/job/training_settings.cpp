#include "runtime/job/training_settings.h"

#include <cmath>

#include "core/error.h"
#include "io/config_file.h"
#include "model/limits.h"
#include "runtime/job/keys.h"
#include "runtime/job/metric_names.h"
#include "runtime/job/optimizer_settings.h"
#include "runtime/job/schedule_settings.h"

namespace partita {
namespace {

using Kind = Cadence::Kind;

constexpr int64_t kMostAccumulation = 1 << 20;
constexpr double kDefaultInterval = 500;

// train_batch_size = micro-batch x accumulation x ranks decides whichever factor is not stated.
void read_batch(const LayeredSettings& job, const ConfigSection& config, int ranks, TrainingSettings& settings) {
  const Setting micro = agreed(config["train_micro_batch_size_per_gpu"],
                               job.any_of({"per_device_train_batch_size", "per_gpu_train_batch_size"}));
  const Setting accumulation = agreed(config["gradient_accumulation_steps"], job["gradient_accumulation_steps"]);
  settings.micro_batch = micro.integer(1, kLargestBatch).value_or(settings.micro_batch);
  settings.accumulation = accumulation.integer(1, kMostAccumulation).value_or(settings.accumulation);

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

void read_order(const LayeredSettings& job, TrainingSettings& settings) {
  const std::string_view order = job["train_sampling_strategy"]
                                     .choice({"random", "sequential", "group_by_length", "batch_rebalance"})
                                     .value_or("random");
  // It only moves a step's rows between the ranks, as every step here does.
  if (order == "batch_rebalance") job.mark_unread("train_sampling_strategy");
  settings.shuffles = order != "sequential" && job["streaming"].flag() != true;
  settings.groups_by_length =
      settings.shuffles && (job["group_by_length"].flag() == true || order == "group_by_length");
  settings.drops_last = job["dataloader_drop_last"].flag().value_or(false);
  settings.seed = job["seed"].integer(0).value_or(settings.seed);
  settings.data_seed = settings.shuffles ? job["data_seed"].integer(0).value_or(settings.seed) : settings.seed;
}

// Passing over these would train on other batches than the job asks for.
void refuse_other_batches(const LayeredSettings& job) {
  const Setting resumes = job.peek("resume_from_checkpoint");
  const Json place = resumes ? plain_value(resumes.value()) : Json();
  if (const Setting skips = job.peek("ignore_data_skip"); skips.flag() == true && !place.is_null() && place != false) {
    skips.refuse("resuming always goes on from the checkpoint's row, which takes no time; leave it out");
  }
  if (const Setting size = job.peek("tp_size"); size.integer(0) > 1) {
    size.refuse("every rank takes rows of its own; leave it out");
  }
  const Setting given = job.peek("accelerator_config");
  if (!given || plain_value(given.value()).is_null()) return;
  const Settings accelerator = read_named_or_inline_config(given);
  require_neutral({accelerator, "split_batches"},
                  {"", false, "divide per_device_train_batch_size by the number of ranks"});
  require_neutral({accelerator.section("gradient_accumulation_kwargs"), "num_steps"},
                  {"", nullptr, "set gradient_accumulation_steps"});
}

// YAML writers turn "no" into false.
Kind read_kind(const Setting& strategy, std::initializer_list<std::string_view> choices, Kind otherwise) {
  if (!strategy) return otherwise;
  if (plain_value(strategy.value()) == false) return Kind::never;
  const auto name = strategy.choice(choices);
  return name == "steps" ? Kind::steps : name == "epoch" ? Kind::epoch : Kind::best;
}

double read_interval(const Setting& setting) {
  const double steps = setting.number(0, 1e15).value_or(kDefaultInterval);
  if (steps > 1 && steps != std::floor(steps)) setting.refuse("it must be a whole number, or a share under 1");
  return steps;
}

void read_cadences(const LayeredSettings& job, TrainingSettings& settings) {
  const auto logging_interval = [&] {
    const double steps = read_interval(job["logging_steps"]);
    if (steps == 0) job["logging_steps"].refuse("it must be above 0");
    return steps;
  };
  settings.logging.kind = read_kind(job["logging_strategy"], {"no", "steps", "epoch"}, Kind::steps);
  if (settings.logging.kind == Kind::steps) settings.logging.steps = logging_interval();
  settings.logs_first_step = job["logging_first_step"].flag().value_or(false);

  Cadence& evaluation = settings.evaluation;
  evaluation.kind =
      read_kind(job.any_of({"eval_strategy", "evaluation_strategy"}), {"no", "steps", "epoch"}, Kind::never);
  if (evaluation.kind == Kind::steps) {
    const double steps = job["eval_steps"] ? read_interval(job["eval_steps"]) : 0;
    evaluation = {Kind::steps, steps > 0 ? steps : logging_interval(), /*includes_last_step=*/true};
  }
  if (evaluation.kind != Kind::never) settings.evaluation_delay = job["eval_delay"].number(0).value_or(0);
  settings.evaluates_on_start = job["eval_on_start"].flag().value_or(false);

  Cadence& saving = settings.saving;
  saving.kind = read_kind(job["save_strategy"], {"no", "steps", "epoch", "best"}, Kind::steps);
  if (saving.kind == Kind::steps) saving = {Kind::steps, read_interval(job["save_steps"]), /*includes_last_step=*/true};
  if (const auto limit = job["save_total_limit"].integer(-1); limit > 0) settings.save_total_limit = limit;
  settings.saves_only_model = job["save_only_model"].flag().value_or(false);
}

// The best model can be loaded only if each save follows an evaluation.
void save_after_evaluations(const Setting& loads, const Cadence& evaluation, Cadence& saving) {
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

std::optional<BestModelSettings> read_best_model(const LayeredSettings& job, TrainingSettings& settings) {
  const Setting loads = job["load_best_model_at_end"];
  const bool loads_at_end = loads.flag().value_or(false);
  const bool saves_best = settings.saving.kind == Kind::best;
  if (loads_at_end && !saves_best) save_after_evaluations(loads, settings.evaluation, settings.saving);
  if (settings.evaluation.kind == Kind::never) {
    if (saves_best) job["save_strategy"].refuse("nothing is evaluated; set eval_strategy");
    if (loads_at_end) job.mark_unread(loads.key());
    return std::nullopt;
  }

  const std::optional<std::string> named = job["metric_for_best_model"].text();
  if (!named && !loads_at_end) {
    if (saves_best) job["save_strategy"].refuse("metric_for_best_model is missing; name one, such as loss");
    return std::nullopt;
  }
  std::string metric = named.value_or("loss");
  if (!metric.starts_with("eval_")) metric.insert(0, "eval_");
  return BestModelSettings{metric, job["greater_is_better"].flag().value_or(!should_fall(metric)), loads_at_end};
}

}  // namespace

bool Cadence::is_due(int64_t step, int64_t total_steps, bool ends_epoch) const {
  // transformers ends an epoch where training stops.
  if (kind == Kind::epoch) return ends_epoch || step == total_steps;
  if (kind != Kind::steps) return false;
  const int64_t interval = steps < 1 ? share_of_steps(steps, total_steps) : static_cast<int64_t>(steps);
  return (interval > 0 && step % (interval * multiple) == 0) || (includes_last_step && step == total_steps);
}

TrainingSettings read_training_settings(const LayeredSettings& job, const ConfigSection& config, int ranks) {
  for (const FixedSetting& fixed : fixed_training_settings()) require_neutral(job[fixed.name], fixed);
  refuse_other_batches(job);
  TrainingSettings settings;
  settings.averages_tokens = job["average_tokens_across_devices"].flag().value_or(true) || ranks == 1;
  read_batch(job, config, ranks, settings);
  read_order(job, settings);
  settings.optimizer = read_optimizer_settings(job, config);
  read_schedule(job, config, settings);
  settings.recomputes = job["gradient_checkpointing"].flag().value_or(false);
  read_cadences(job, settings);
  settings.best = read_best_model(job, settings);
  return settings;
}

}  // namespace partita
