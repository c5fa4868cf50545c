#include "runtime/job/schedule_settings.h"

#include "core/error.h"
#include "io/config_file.h"
#include "runtime/job/deepspeed_keys.h"
#include "runtime/job/optimizer_settings.h"

namespace partita {
namespace {

using Curve = LearningRate::Curve;
using Shape = LearningRate::Shape;

// What DeepSpeed takes for a key that its config leaves out.
constexpr double kDeepSpeedRate = 1e-3;
constexpr int64_t kDeepSpeedWarmup = 1000;

// Returns the key that decides. A warmup_steps above 0 beats warmup_ratio, and is itself a ratio if under 1.
Setting read_job_warmup(const OptimizerKeys& keys, LearningRate& rate) {
  const double count = keys.warmup_steps.value();
  rate.warmup_steps = static_cast<int64_t>(count);
  rate.warmup_share = count < 1 ? count : 0;
  if (count > 0 || !keys.warmup_ratio) return keys.warmup_steps.setting();
  rate.warmup_share = keys.warmup_ratio.value();
  return keys.warmup_ratio.setting();
}

Curve read_curve(const Setting& setting, Curve otherwise) {
  const auto name = setting.choice({"linear", "cosine", "1-sqrt"});
  if (!name) return otherwise;
  return name == "linear" ? Curve::linear : name == "cosine" ? Curve::cosine : Curve::one_minus_sqrt;
}

double read_least_rate(const ConfigSection& options, const Key& type, double peak) {
  const std::optional<double> rate = options["min_lr"].number(0);
  const std::optional<double> share = options["min_lr_rate"].number(0);
  if (rate.has_value() == share.has_value()) type.refuse("lr_scheduler_kwargs must hold one of min_lr and min_lr_rate");
  return rate.value_or(share.value_or(0) * peak);
}

void read_stable_and_decay(const ConfigSection& options, const Key& type, LearningRate& rate) {
  const std::optional<int64_t> decay_steps = options["num_decay_steps"].integer(0);
  if (!decay_steps) type.refuse("lr_scheduler_kwargs must hold num_decay_steps");
  rate.decay_steps = *decay_steps;
  rate.stable_steps = options["num_stable_steps"].integer(0);
  rate.warmup_curve = read_curve(options["warmup_type"], rate.warmup_curve);
  rate.decay_curve = read_curve(options["decay_type"], rate.decay_curve);
  rate.start = rate.end = rate.peak * options["min_lr_ratio"].number(0).value_or(0);
}

struct NamedSchedule {
  std::string_view name;
  Shape shape;
  std::string_view options;  // the keys of lr_scheduler_kwargs
};

constexpr NamedSchedule kSchedules[] = {
    {"linear", Shape::linear},
    {"constant", Shape::constant},
    {"constant_with_warmup", Shape::constant},
    {"cosine", Shape::cosine, "num_cycles"},
    {"cosine_with_restarts", Shape::cosine_with_restarts, "num_cycles"},
    {"cosine_with_min_lr", Shape::cosine, "num_cycles min_lr min_lr_rate"},
    {"cosine_warmup_with_min_lr", Shape::cosine_ahead, "num_cycles min_lr min_lr_rate warmup_lr_rate"},
    {"polynomial", Shape::polynomial, "lr_end power"},
    {"inverse_sqrt", Shape::inverse_sqrt, "timescale"},
    {"warmup_stable_decay", Shape::warmup_stable_decay,
     "num_cycles num_decay_steps num_stable_steps warmup_type decay_type min_lr_ratio"},
};

const NamedSchedule& find_schedule(const TextKey& type) {
  const std::string name = type.value();
  std::string names;
  for (const NamedSchedule& schedule : kSchedules) {
    if (schedule.name == name) return schedule;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", schedule.name);
  }
  type.refuse("it must be one of: " + names);
}

void read_transformers_schedule(const OptimizerKeys& keys, LearningRate& rate) {
  const TextKey& type = keys.lr_scheduler_type;
  const NamedSchedule& schedule = find_schedule(type);
  rate.shape = schedule.shape;
  if (schedule.name != "constant") read_job_warmup(keys, rate);
  if (schedule.options.empty()) return;

  const ConfigSection options(read_inline_config(keys.lr_scheduler_kwargs.setting()), schedule.options);
  rate.cycles = options["num_cycles"].number(0).value_or(rate.shape == Shape::cosine_with_restarts ? 1 : rate.cycles);
  rate.timescale = options["timescale"].positive();
  rate.power = options["power"].number(0).value_or(rate.power);
  rate.states_start = static_cast<bool>(options["warmup_lr_rate"]);
  rate.start = rate.peak * options["warmup_lr_rate"].number(0).value_or(0);
  if (schedule.name.ends_with("min_lr")) rate.end = read_least_rate(options, type, rate.peak);
  if (rate.shape == Shape::warmup_stable_decay) read_stable_and_decay(options, type, rate);
  if (rate.shape == Shape::polynomial) {
    rate.end = options["lr_end"].number(0).value_or(1e-7);
    if (rate.end >= rate.peak) {
      type.refuse(fmt::format("its lr_end, {}, must be under the learning rate, {}", rate.end, rate.peak));
    }
  }
}

void read_deepspeed_warmup(const OptimizerKeys& keys, const ConfigSection& parameters, LearningRate& rate) {
  const bool is_linear = parameters.stated("warmup_type").choice({"log", "linear"}) == "linear";
  rate.warmup_curve = is_linear ? Curve::linear : Curve::logarithm;
  const Setting in_job = read_job_warmup(keys, rate);
  const Setting in_config = parameters["warmup_num_steps"];
  if (!in_config && !in_job) rate.warmup_steps = kDeepSpeedWarmup;
  if (!is_stated(in_config)) return;

  const int64_t steps = in_config.integer(0, kMostSteps).value_or(0);
  if (rate.warmup_share > 0) {
    rate.stated.push_back({steps, rate.warmup_share, describe(in_config), describe(in_job)});
  } else if (in_job && rate.warmup_steps != steps) {
    refuse_contradiction(in_config, in_job);
  }
  rate.warmup_steps = steps;
}

void read_total_steps(const TrainingKeys& keys, const Setting& in_config, TrainingSettings& settings) {
  const std::optional<int64_t> steps = in_config.integer(1, kMostSteps);
  if (!steps) return;
  if (settings.max_steps) {
    if (settings.max_steps != steps) refuse_contradiction(in_config, keys.max_steps.setting());
  } else if (const Setting epochs = keys.num_train_epochs.setting()) {
    settings.learning_rate.stated.push_back({*steps, 1, describe(in_config), describe(epochs)});
  } else {
    settings.max_steps = steps;
  }
}

void read_deepspeed_schedule(const Job& job, const ConfigSection& config, TrainingSettings& settings) {
  const ConfigSection& scheduler = config.section("scheduler", "params type");
  const auto type = scheduler.stated("type").choice({"WarmupLR", "WarmupDecayLR", "WarmupCosineLR"});
  if (!type) config["scheduler"].refuse("it has no type; write WarmupLR, WarmupDecayLR or WarmupCosineLR");
  const ConfigSection& parameters = scheduler.section("params", kSchedulerKeys);
  if (const Setting last = parameters.stated("last_batch_iteration"); last.number().value_or(-1) != -1) {
    last.refuse("only -1 is supported: resume_from_checkpoint carries a schedule on");
  }

  LearningRate& rate = settings.learning_rate;
  read_deepspeed_warmup(job.optimizer, parameters, rate);
  if (type != "WarmupLR") read_total_steps(job.training, parameters.stated("total_num_steps"), settings);
  if (type == "WarmupCosineLR") {
    rate.shape = Shape::deepspeed_cosine;
    rate.start = rate.peak * parameters.stated("warmup_min_ratio").number(0, 1).value_or(0);
    rate.end = rate.peak * parameters.stated("cos_min_ratio").number(0, 1).value_or(1e-4);
    return;
  }
  rate.shape = type == "WarmupLR" ? Shape::deepspeed_constant : Shape::deepspeed_linear;
  rate.start = rate.end = parameters.stated("warmup_min_lr").number(0).value_or(0);

  // These two overwrite the optimizer's rate; WarmupDecayLR does so even if it is given none.
  const Setting most = parameters["warmup_max_lr"];
  const double unstated =
      most ? (optimizer_parameters(config).stated("lr") ? rate.peak : job.optimizer.learning_rate.by_default())
           : (type == "WarmupLR" ? rate.peak : kDeepSpeedRate);
  const double peak = agreed_value(most, job.optimizer.learning_rate, unstated);
  if (peak != rate.peak) optimizer_parameters(config).mark_unused("lr");
  rate.peak = peak;
}

}  // namespace

void read_schedule(const Job& job, const ConfigSection& config, TrainingSettings& settings) {
  const TrainingKeys& keys = job.training;
  const int64_t steps = keys.max_steps.value();
  if (steps == 0) keys.max_steps.refuse("it must be at least 1, or -1 to train for num_train_epochs");
  if (steps > 0) {
    settings.max_steps = steps;
    settings.epochs = keys.num_train_epochs.by_default();  // only callbacks see it
  } else {
    settings.epochs = keys.num_train_epochs.value();
  }

  LearningRate& rate = settings.learning_rate;
  const Setting in_config = optimizer_parameters(config)["lr"];
  const bool is_left_out = config.stated("optimizer") && !in_config;
  rate.peak =
      agreed_value(in_config, job.optimizer.learning_rate, is_left_out ? std::optional(kDeepSpeedRate) : std::nullopt);
  if (config.stated("scheduler")) {
    read_deepspeed_schedule(job, config, settings);
  } else {
    read_transformers_schedule(job.optimizer, rate);
  }
}

}  // namespace partita
