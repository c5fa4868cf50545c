#include <fmt/format.h>

#include "runtime/job/deepspeed_config.h"
#include "runtime/job/job.h"
#include "tests/support/expect_refusal.h"

namespace partita {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using testing::IsEmpty;

struct Read : TrainingSettings {
  std::vector<std::string> idle;
  std::vector<std::string> unused;
};

std::vector<std::string> without_effect(const Job& job, const EngineSettings& engine) {
  JobFacts facts;
  facts.add(engine);
  return job.without_effect(facts);
}

// `keys` and `config` are the insides of the two objects.
Read read(const std::string& keys, const std::string& config = "", int ranks = 1) {
  Json values = Json::parse("{" + keys + "}");
  if (!config.empty()) values["deepspeed"] = "{" + config + "}";
  const Job job = job_of(values.dump());
  const EngineSettings engine = read_engine_settings(job, 64, ranks);
  return {engine.training.value_or(TrainingSettings{.micro_batch = 0}), without_effect(job, engine), engine.unused};
}

void expect_refused(const std::string& keys, const std::string& config, const std::vector<std::string>& words) {
  expect_refusal([&] { read(keys, config).learning_rate.check(100); }, words);
}

std::string adam(const std::string& parameters, const std::string& type = "Adam") {
  return fmt::format(R"("optimizer": {{"type": "{}", "params": {{{}}}}})", type, parameters);
}

std::string scheduler(const std::string& type, const std::string& parameters) {
  return fmt::format(R"("scheduler": {{"type": "{}", "params": {{{}}}}})", type, parameters);
}

TEST(Batch, TheTotalDecidesTheFactorThatIsNotStated) {
  const auto batch = [](const std::string& keys, const std::string& config) {
    const Read settings = read(keys, config, 2);
    return std::pair<int, int>(settings.micro_batch, settings.accumulation);
  };
  const std::string total = R"("train_batch_size": 24,)";
  EXPECT_EQ(batch("", total), std::pair(12, 1));
  EXPECT_EQ(batch("", total + R"("train_micro_batch_size_per_gpu": 4)"), std::pair(4, 3));
  EXPECT_EQ(batch("", total + R"("gradient_accumulation_steps": 4)"), std::pair(3, 4));
  EXPECT_EQ(batch(R"("per_device_train_batch_size": 2)", total + R"("gradient_accumulation_steps": "auto")"),
            std::pair(2, 6));
  EXPECT_EQ(batch(R"("gradient_accumulation_steps": "5")", R"("train_batch_size": "auto")"), std::pair(8, 5));
  expect_refusal([&] { read("", total, 5); }, {"train_batch_size is 24", "ranks is 5"});
  expect_refused(R"("per_device_train_batch_size": 48)", total,
                 {"is 24", "per_device_train_batch_size is 48 in the job"});
  expect_refused(R"("gradient_accumulation_steps": 25)", total, {"is 24", "gradient_accumulation_steps is 25"});
  expect_refused(R"("gradient_accumulation_steps": 2)", R"("gradient_accumulation_steps": 1)",
                 {"is 1", "is 2 in the job"});
}

TEST(Optimizer, AdamMeansAdamWUnlessItIsSwitchedOff) {
  EXPECT_TRUE(read("", adam("")).optimizer.decoupled);
  EXPECT_FALSE(read("", adam(R"("adam_w_mode": false)", "adam")).optimizer.decoupled);
  const Read adamw = read("", adam(R"("adam_w_mode": false, "bias_correction": false)", "AdamW"));
  EXPECT_TRUE(adamw.optimizer.decoupled);
  EXPECT_FALSE(adamw.optimizer.corrects_bias);
  EXPECT_THAT(adamw.unused, ElementsAre("optimizer.params.adam_w_mode"));
}

TEST(Optimizer, OneThatTheConfigNamesHasItsOwnDefaults) {
  EXPECT_FALSE(read("", R"("gradient_clipping": 1)").optimizer.decays_everything);
  EXPECT_TRUE(read("", adam("")).optimizer.decays_everything);
  EXPECT_EQ(read("", adam("")).learning_rate.peak, 1e-3);
  EXPECT_EQ(read(R"("learning_rate": 2e-5)", adam("")).learning_rate.peak, 2e-5);
  EXPECT_EQ(read("", adam(R"("torch_adam": true)")).optimizer.weight_decay, 0.01);
  EXPECT_EQ(read("", adam(R"("torch_adam": true, "weight_decay": "auto")")).optimizer.weight_decay, 0);
}

TEST(Optimizer, ClipsAsWhicheverStatesIt) {
  EXPECT_EQ(read("", adam("")).optimizer.max_gradient_norm, 1);
  EXPECT_EQ(read(R"("max_grad_norm": 0.1)", adam("")).optimizer.max_gradient_norm, 0.1);
  EXPECT_EQ(read("", R"("gradient_clipping": 0)").optimizer.max_gradient_norm, 0);
  EXPECT_EQ(read(R"("max_grad_norm": "0.5")", R"("gradient_clipping": 5e-1)").optimizer.max_gradient_norm, 0.5);
  expect_refused(R"("max_grad_norm": 1)", R"("gradient_clipping": 0.5)",
                 {"gradient_clipping is 0.5", "max_grad_norm is 1"});
}

TEST(Optimizer, RefusesWhatItCannotDo) {
  expect_refused("", adam("", "Lamb"), {"Lamb", "AdamW"});
  expect_refused("", R"("optimizer": {"params": {}})", {"no type"});
  expect_refused("", adam(R"("amsgrad": true)"), {"amsgrad"});
  expect_refused("", adam(R"("weight_decy": 0)"), {"weight_decy", "weight_decay"});
  expect_refused("", adam(R"("max_grad_norm": 1)"), {"gradient_clipping"});
  expect_refused("", adam(R"("betas": [0.9])"), {"two numbers"});
  expect_refused(R"("adam_beta2": 0.95)", adam(R"("betas": [0.9, 0.999])"), {"0.999", "adam_beta2 is 0.95"});
  expect_refused(R"("optim": "adafactor")", "", {"adafactor", "adamw_torch"});
  expect_refused("", R"("amp": {"enabled": true})", {"amp", "bf16"});
  expect_refused("", R"("gradient_allreduce_op": "sum")", {"sum", "mean"});
}

TEST(TrainingKeys, BadValuesAreRefused) {
  const Json bad = Json::parse(R"({
      "learning_rate": -1, "adam_beta1": 1, "adam_beta2": -0.1, "adam_epsilon": 0, "weight_decay": "nan",
      "max_grad_norm": -1, "label_smoothing_factor": 1.5, "per_device_train_batch_size": 0, "max_steps": 0,
      "gradient_accumulation_steps": 1.5, "num_train_epochs": 0, "warmup_steps": -1, "warmup_ratio": 2,
      "logging_steps": 0, "save_steps": 2.5, "eval_strategy": "best", "train_sampling_strategy": "sorted",
      "lr_scheduler_type": "reduce_lr_on_plateau", "neftune_noise_alpha": 5, "adafactor": true})");
  for (const auto& item : bad.items()) {
    const std::string value = item.value().dump();
    expect_refused(fmt::format(R"("{}": {})", item.key(), value), "", {item.key() + " is " + value});
  }
}

TEST(TrainingKeys, AreListedWhereTheyHaveNoEffect) {
  const std::string keys = R"("learning_rate": 1, "max_steps": 4, "save_steps": 2, "gradient_checkpointing": true)";
  EXPECT_THAT(read(keys).idle, IsEmpty());
  const Job evaluation = job_of("{" + keys + "}");
  EXPECT_THAT(without_effect(evaluation, read_engine_settings(evaluation, 64)),
              ElementsAre("learning_rate", "max_steps", "save_steps", "gradient_checkpointing"));

  EXPECT_THAT(
      read(R"("max_steps": 4, "num_train_epochs": 2, "eval_steps": 2, "warmup_steps": 1, "warmup_ratio": 0.1,
                      "train_sampling_strategy": "batch_rebalance", "bf16_full_eval": true)")
          .idle,
      ElementsAre("num_train_epochs", "eval_steps", "warmup_ratio", "train_sampling_strategy", "bf16_full_eval"));
  EXPECT_THAT(read(R"("lr_scheduler_type": "cosine")", scheduler("WarmupLR", "")).idle,
              ElementsAre("lr_scheduler_type"));
}

TEST(TrainingKeys, DecideTheOrderOfRows) {
  EXPECT_EQ(read(R"("seed": 7)").data_seed, 7);
  EXPECT_EQ(read(R"("seed": 7, "data_seed": 8)").data_seed, 8);
  EXPECT_FALSE(read(R"("train_sampling_strategy": "sequential")").shuffles);
  EXPECT_TRUE(read(R"("dataloader_drop_last": true)").drops_last);
  expect_refusal([] { read_engine_settings(job_of(R"({"dataloader_drop_last": true})"), 64); }, {"max_eval_samples"});
}

TEST(Schedule, AWarmUpStartsFromZeroAndOneOfZeroStepsIsNone) {
  for (const std::string type : {"", "WarmupLR", "WarmupDecayLR", "WarmupCosineLR"}) {
    const std::string config = type.empty() ? "" : scheduler(type, R"("warmup_num_steps": "auto")");
    EXPECT_EQ(read(R"("learning_rate": 0.5, "warmup_steps": 3)", config).learning_rate.at(0, 1), 0) << type;
    EXPECT_THAT(read(R"("learning_rate": 0.5)", config).learning_rate.at(0, 1), DoubleEq(0.5)) << type;
  }
}

TEST(Schedule, AnExplicitValueBeatsAKeyThatIsUnset) {
  EXPECT_EQ(read("", scheduler("WarmupDecayLR", R"("total_num_steps": 40)")).max_steps, 40);
  const auto with_rates = [](const std::string& rate, const std::string& most) {
    return read("", adam(R"("lr": )" + rate) + "," + scheduler("WarmupLR", R"("warmup_max_lr": )" + most));
  };
  EXPECT_EQ(with_rates("0.5", R"("auto")").learning_rate.peak, 0.5);
  EXPECT_EQ(with_rates(R"("auto")", "0.25").learning_rate.peak, 0.25);
  EXPECT_EQ(with_rates("0.5", "0.25").learning_rate.peak, 0.25);
  EXPECT_THAT(with_rates("0.5", "0.25").unused, ElementsAre("optimizer.params.lr"));
}

TEST(Schedule, ContradictionsNameBothValues) {
  const std::string config =
      scheduler("WarmupDecayLR", R"("warmup_max_lr": 0.5, "warmup_num_steps": 10, "total_num_steps": 40)");
  expect_refused(R"("learning_rate": 0.25)", config, {"warmup_max_lr is 0.5", "learning_rate is 0.25"});
  expect_refused(R"("warmup_steps": 0)", config, {"warmup_num_steps is 10", "warmup_steps is 0"});
  expect_refused(R"("warmup_ratio": 0.25)", config, {"warmup_num_steps is 10", "warmup_ratio is 0.25", "25 steps"});
  expect_refused(R"("max_steps": 50)", config, {"total_num_steps is 40", "max_steps is 50"});
  expect_refused(R"("num_train_epochs": 2)", config, {"total_num_steps is 40", "num_train_epochs is 2", "100 steps"});
  EXPECT_NO_THROW(read(R"("warmup_ratio": 0.25, "num_train_epochs": 2)", config).learning_rate.check(40));
}

TEST(Schedule, RefusesWhatItCannotDo) {
  expect_refused("", scheduler("OneCycle", ""), {"OneCycle", "WarmupCosineLR"});
  expect_refused("", scheduler("WarmupLR", R"("warmup_steps": 1)"), {"warmup_steps", "warmup_num_steps"});
  expect_refused("", scheduler("WarmupLR", R"("last_batch_iteration": 5)"), {"resume_from_checkpoint"});
  expect_refused(R"("lr_scheduler_type": "cosine_with_min_lr")", "", {"min_lr_rate"});
  expect_refused(R"("lr_scheduler_type": "warmup_stable_decay")", "", {"num_decay_steps"});
  expect_refused(R"("lr_scheduler_type": "polynomial", "lr_scheduler_kwargs": "{\"lr_end\": 1}")", "", {"lr_end, 1,"});
  expect_refused(R"("lr_scheduler_type": "cosine", "lr_scheduler_kwargs": {"cycles": 1})", "", {"num_cycles"});
}

TEST(BestModel, FollowsTheMetricsName) {
  const auto best = [](const std::string& keys) {
    const BestModelSettings found =
        read(R"("evaluation_strategy": "steps", )" + keys).best.value_or(BestModelSettings());
    return fmt::format("{} {} {}", found.metric, found.greater_is_better ? "rises" : "falls", found.loads_at_end);
  };
  EXPECT_EQ(best(R"("load_best_model_at_end": true)"), "eval_loss falls true");
  EXPECT_EQ(best(R"("metric_for_best_model": "rouge1", "save_strategy": "best")"), "eval_rouge1 rises false");
  EXPECT_EQ(best(R"("metric_for_best_model": "eval_perplexity")"), "eval_perplexity falls false");
  EXPECT_EQ(best(R"("metric_for_best_model": "gen_len", "greater_is_better": false)"), "eval_gen_len falls false");
  EXPECT_FALSE(read(R"("eval_strategy": "epoch")").best);
}

TEST(BestModel, NeedsAnEvaluationAtEachSave) {
  const std::string loads = R"("load_best_model_at_end": true, "eval_strategy": )";
  expect_refused(loads + R"("epoch")", "", {"eval_strategy", "save_strategy"});
  expect_refused(loads + R"("steps", "eval_steps": 4, "save_steps": 6)", "", {"save_steps, 6", "eval_steps, 4"});
  expect_refused(loads + R"("steps", "eval_steps": 0.5, "save_steps": 6)", "", {"shares"});
  expect_refused(R"("save_strategy": "best")", "", {"eval_strategy"});
  expect_refused(R"("save_strategy": "best", "eval_strategy": "epoch")", "", {"metric_for_best_model"});

  // Each rounded up by itself, these shares of 23 steps would be 3 and 7.
  const Read shares = read(loads + R"("steps", "eval_steps": 0.1, "save_steps": 0.3)");
  for (int step = 1; step <= 23; ++step) {
    EXPECT_EQ(shares.saving.is_due(step, 23, false), step == 9 || step == 18 || step == 23) << step;
  }
}

TEST(LossScale, IsDynamicOnlyInFp16) {
  EXPECT_EQ(LossScaler(read(R"("bf16": true)", R"("fp16": {"loss_scale": 8})").loss_scale).scale(), 1);
  EXPECT_EQ(LossScaler(read(R"("fp16": true)", R"("fp16": {"loss_scale": 8})").loss_scale).scale(), 8);
  LossScaler scaler(read(R"("fp16": true)").loss_scale);
  scaler.update(true);
  EXPECT_EQ(scaler.scale(), 65536);
  scaler.update(true);
  EXPECT_EQ(scaler.scale(), 32768);

  LossScaler resumed({});
  resumed.restore(scaler.state());
  EXPECT_EQ(resumed.scale(), 1);
  expect_refused("", R"("fp16": {"enabled": true, "hysteresis": 0})", {"hysteresis is 0"});
}

TEST(LossScale, AStaticOneIsExhaustedByOverflowsInARow) {
  LossScaler scaler({.initial = 128});
  for (const bool overflows_again : {false, true}) {
    for (int step = 1; step < LossScaler::kMostStaticOverflows; ++step) scaler.update(true);
    EXPECT_FALSE(scaler.is_exhausted());
    scaler.update(overflows_again);
    EXPECT_EQ(scaler.is_exhausted(), overflows_again);
  }
  EXPECT_EQ(scaler.scale(), 128);
}

}  // namespace
}  // namespace partita
