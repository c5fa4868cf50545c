#pragma once

#include "model/limits.h"
#include "runtime/job/key_types.h"
#include "runtime/job/training_method.h"

// The keys of transformers' TrainingArguments that shape training.
namespace partita {

// clang-format off
constexpr int64_t kMostAccumulation = 1 << 20;
constexpr int64_t kMostSteps = int64_t{1} << 40;

struct TrainingKeys : KeyGroup {
  TrainingKeys(Layers layers, const TrainingMethod& method)
      : KeyGroup(layers, "Training", {.when = &JobFacts::trains}), method(method) {}

  const TrainingMethod& method;

  IntegerKey per_device_train_batch_size{this, "per_device_train_batch_size per_gpu_train_batch_size",
      "the rows in a micro-batch on each rank, on average", {.by_default = 8, .least = 1, .most = kLargestBatch}};
  IntegerKey gradient_accumulation_steps{this, "gradient_accumulation_steps", "the micro-batches in a step",
      {.by_default = 1, .least = 1, .most = kMostAccumulation}};
  NumberKey num_train_epochs{this, "num_train_epochs", "how many times to go through the rows",
      {.by_default = 3, .most = 1e9, .is_positive = true},
      {.when = [this](const JobFacts&) { return max_steps.value() < 0; }}};
  IntegerKey max_steps{this, "max_steps", "the steps to take, or -1 to train for num_train_epochs",
      {.by_default = -1, .least = -1, .most = kMostSteps}};
  // batch_rebalance only moves a step's rows between the ranks, as every step here does.
  ChoiceKey train_sampling_strategy{this, "train_sampling_strategy", "the order of the rows",
      {.by_default = "random", .choices = "random sequential group_by_length batch_rebalance"},
      {.when = [this](const JobFacts&) { return train_sampling_strategy.value() != "batch_rebalance"; }}};
  SwitchKey group_by_length{this, "group_by_length", "a step takes rows of like lengths", {},
      {.when = &JobFacts::shuffles}};
  SwitchKey streaming{this, "streaming dataset_streaming",
      "take the rows in their order, as transformers does a stream's", {},
      {.when = [this](const JobFacts&) { return train_sampling_strategy.value() != "sequential"; }}};
  SwitchKey average_tokens_across_devices{this, "average_tokens_across_devices",
      "the loss is a mean over all ranks' tokens; false averages the ranks' own means", {.by_default = true},
      {.when = [this](const JobFacts&) { return is_supervised(method); }}};
  SwitchKey disable_dropout{this, "disable_dropout", "train without the model's dropout and the adapter's",
      {.by_default = !is_supervised(method)}, {.unstated = "except under dpo and grpo"}};
  NumberKey router_aux_loss_coef{this, "router_aux_loss_coef", "the weight of the loss that balances a model's experts", {},
      {.unstated = "config.json's; under train, only if it sets output_router_logits"}};
  IntegerKey data_seed{this, "data_seed", "the seed of the order of rows", {},
      {.when = &JobFacts::shuffles, .unstated = "seed"}};
  SwitchKey gradient_checkpointing{this, "gradient_checkpointing",
      "compute each block again in backward, to save memory", {},
      {.unstated = "but on as far as memory demands"}};
  SwitchKey activation_offloading{this, "activation_offloading",
      "compute each block again, from a checkpoint in main memory; a GPU does so unasked if memory demands it"};
};

// Training's keys that evaluation heeds too.
struct LossKeys : KeyGroup {
  LossKeys(Layers layers, const TrainingMethod& method)
      : KeyGroup(layers, "Training and evaluation", {.when = &JobFacts::runs_model}), method(method) {}

  const TrainingMethod& method;

  NumberKey label_smoothing_factor{this, "label_smoothing_factor",
      "the share of each label that is spread over the vocabulary, in every loss", {.by_default = 0, .most = 1},
      {.when = [this](const JobFacts&) { return is_supervised(method); }}};
  ChoiceKey loss_type{this, "loss_type", "the cross-entropy; dft multiplies each label's by its probability",
      {.by_default = "nll", .choices = "nll chunked_nll dft"}};
  SwitchKey dataloader_drop_last{this, "dataloader_drop_last",
      "leave out an epoch's last rows if they do not fill a batch on every rank; refused without training"};
};

struct OptimizerKeys : KeyGroup {
  OptimizerKeys(Layers layers, const TrainingMethod& method)
      : KeyGroup(
            layers, "Optimizer",
            {.when = &JobFacts::trains, .unstated = "A DeepSpeed config's own values come before these defaults."}),
        method(method) {}

  const TrainingMethod& method;

  ChoiceKey optim{this, "optim", "each of these is AdamW",
      {.by_default = "adamw_torch",
       .choices = "adamw_torch adamw_torch_fused adamw_hf adamw_apex_fused adamw_torch_xla "
                  "adamw_torch_npu_fused paged_adamw_32bit"},
      {.when = std::not_fn(&JobFacts::config_has_optimizer)}};
  NumberKey learning_rate{this, "learning_rate", "the rate at the schedule's peak",
      {.by_default = method.learning_rate}, {.unstated = "or 2e-5 under sft, and 1e-6 under dpo and grpo"}};
  NumberKey weight_decay{this, "weight_decay", "AdamW's decay of the weights", {.by_default = 0}};
  NumberKey adam_beta1{this, "adam_beta1", "the decay of the first moment",
      {.by_default = 0.9, .most = 1, .is_under_most = true}};
  NumberKey adam_beta2{this, "adam_beta2", "the decay of the second moment",
      {.by_default = 0.999, .most = 1, .is_under_most = true}};
  NumberKey adam_epsilon{this, "adam_epsilon", "added to the root of the second moment",
      {.by_default = 1e-8, .is_positive = true}};
  NumberKey max_grad_norm{this, "max_grad_norm", "the norm to which gradients are clipped; 0 for no clipping",
      {.by_default = 1}};
  TextKey lr_scheduler_type{this, "lr_scheduler_type",
      "linear, cosine, constant, or another of transformers' schedules", {.by_default = "linear"},
      {.when = std::not_fn(&JobFacts::config_has_scheduler)}};
  ConfigKey lr_scheduler_kwargs{this, "lr_scheduler_kwargs", "its options, as {\"min_lr\": 1e-6}",
      {.when = &JobFacts::schedule_has_options}};
  NumberKey warmup_steps{this, "warmup_steps", "the steps of warm-up, or under 1 a share of them all",
      {.by_default = 0, .most = kMostSteps},
      {.when = [this](const JobFacts& job) {
         return job.config_has_scheduler || lr_scheduler_type.value() != "constant";
       }}};
  NumberKey warmup_ratio{this, "warmup_ratio", "the same as a share, if warmup_steps is 0",
      {.by_default = 0, .most = 1},
      {.when = [this](const JobFacts& job) { return warmup_steps.has_effect(job) && warmup_steps.value() == 0; }}};
};

// Steps, or under 1 a share of them all.
constexpr NumberType kUsualInterval{.by_default = 500, .most = 1e15};

struct MonitoringKeys : KeyGroup {
  MonitoringKeys(Layers layers, const TrainingMethod& method)
      : KeyGroup(layers, "While training", {.when = &JobFacts::trains}), method(method) {}

  const TrainingMethod& method;

  ChoiceKey logging_strategy{this, "logging_strategy", "when to log",
      {.by_default = "steps", .choices = "no steps epoch"}};
  NumberKey logging_steps{this, "logging_steps",
      "the steps between two lines of the log, or under 1 a share of them all",
      {.by_default = method.logging_steps, .most = kUsualInterval.most},
      {.when = [this](const JobFacts& job) {
         return logging_strategy.value() == "steps" ||
                (eval_steps.has_effect(job) && eval_steps.stated().value_or(0) == 0);
       },
       .unstated = "or 10 under sft, dpo and grpo"}};
  SwitchKey logging_first_step{this, "logging_first_step", "log step 1 too"};
  ChoiceKey eval_strategy{this, "eval_strategy evaluation_strategy", "when to evaluate",
      {.by_default = "no", .choices = "no steps epoch"}};
  NumberKey eval_steps{this, "eval_steps", "the steps between two evaluations, or a share",
      {.most = kUsualInterval.most},
      {.when = [this](const JobFacts&) { return eval_strategy.value() == "steps"; }, .unstated = "logging_steps"}};
  NumberKey eval_delay{this, "eval_delay", "the steps or epochs before the first evaluation", {.by_default = 0},
      {.when = &JobFacts::evaluates_while_training}};
  SwitchKey eval_on_start{this, "eval_on_start", "evaluate before the first step"};
};

struct CheckpointKeys : KeyGroup {
  explicit CheckpointKeys(Layers layers) : KeyGroup(layers, "Checkpoints", {.when = &JobFacts::trains}) {}

  ChoiceKey save_strategy{this, "save_strategy", "when to save",
      {.by_default = "steps", .choices = "no steps epoch best"}};
  NumberKey save_steps{this, "save_steps", "the steps between two checkpoints, or under 1 a share of them all",
      kUsualInterval, {.when = [this](const JobFacts&) { return save_strategy.value() == "steps"; }}};
  IntegerKey save_total_limit{this, "save_total_limit", "the most checkpoints to keep", {.least = -1},
      {.unstated = "all"}};
  SwitchKey save_only_model{this, "save_only_model", "leave out the optimizer, which resuming needs"};
  SwitchOrTextKey resume_from_checkpoint{this, "resume_from_checkpoint",
      "a checkpoint; true or bare, the latest in output_dir", {.may_be_bare = true},
      {.when = &JobFacts::opens_model, .traits = kMayDiffer}};
  TextKey metric_for_best_model{this, "metric_for_best_model",
      "the evaluation's metric that decides the best checkpoint, as rouge1", {.by_default = "loss"},
      {.when = &JobFacts::evaluates_while_training}};
  SwitchKey greater_is_better{this, "greater_is_better", "whether that metric should rise",
      {.by_default = std::nullopt},
      {.when = &JobFacts::tracks_best_model, .unstated = "true, except for a loss or perplexity"}};
  SwitchKey load_best_model_at_end{this, "load_best_model_at_end", "end with the best checkpoint's weights", {},
      {.when = [this](const JobFacts& job) {
         return job.evaluates_while_training || !load_best_model_at_end.value();
       }}};
};
// clang-format on

}  // namespace partita
