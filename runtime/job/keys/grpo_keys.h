#pragma once

#include "model/limits.h"
#include "runtime/job/key_types.h"
#include "runtime/job/keys/training_keys.h"
#include "runtime/job/training_method.h"

namespace partita {

// clang-format off

// The fields of TRL's GRPOConfig. Those of sampling are generation's keys.
struct GrpoKeys : KeyGroup {
  GrpoKeys(Layers layers, const TrainingMethod& method)
      : KeyGroup(layers, "grpo", {.when = [&method](const JobFacts& job) { return is_grpo(method) && job.trains; }}) {}

  static constexpr int64_t kLargestGroup = 4096;
  static constexpr int64_t kMostCompletions = 1 << 24;

  WordsKey reward_funcs{this, "reward_funcs", "the rewards: TRL's built-in names, or module.function"};
  NumbersKey reward_weights{this, "reward_weights", "the factor of each", {}, {.traits = kNoneUnsets, .unstated = "1"}};
  ChoiceKey scale_rewards{this, "scale_rewards",
      "whose standard deviation divides the advantages; true is group, and false is none",
      {.by_default = "group", .choices = "true false group batch none"}};
  ChoiceKey multi_objective_aggregation{this, "multi_objective_aggregation",
      "whether the rewards are added up before or after they become advantages",
      {.by_default = "sum_then_normalize", .choices = "sum_then_normalize normalize_then_sum"}};
  IntegerKey num_generations{this, "num_generations", "the completions of each prompt",
      {.by_default = 8, .least = 2, .most = kLargestGroup}};
  IntegerKey num_generations_eval{this, "num_generations_eval", "the same in evaluation",
      {.least = 1, .most = kLargestGroup}, {.traits = kNoneUnsets, .unstated = "num_generations"}};
  IntegerKey max_completion_length{this, "max_completion_length", "the most tokens in a completion",
      {.by_default = 512, .least = 1, .most = kLongestRow}};
  ConfigKey generation_kwargs{this, "generation_kwargs", "further keys of generation, as {\"min_new_tokens\": 4}",
      {.traits = kNoneUnsets}};
  IntegerKey steps_per_generation{this, "steps_per_generation", "the micro-batches that are sampled together",
      {.least = 1, .most = kMostAccumulation}, {.traits = kNoneUnsets, .unstated = "gradient_accumulation_steps"}};
  IntegerKey generation_batch_size{this, "generation_batch_size", "the same in completions, over all ranks",
      {.least = 1, .most = kMostCompletions}, {.traits = kNoneUnsets}};
  IntegerKey num_iterations{this, "num_iterations", "how many times each completion is trained on",
      {.by_default = 1, .least = 1, .most = 1024}};
  SwitchKey shuffle_dataset{this, "shuffle_dataset", "take the prompts in a new order in each epoch",
      {.by_default = true}};
  ChoiceKey loss_type{this, "loss_type", "how the tokens' losses are averaged",
      {.by_default = "dapo", .choices = "dapo grpo dr_grpo bnpo"}};
  NumberKey epsilon{this, "epsilon", "a token's probability gains nothing by falling more than this share",
      {.by_default = 0.2}};
  NumberKey epsilon_high{this, "epsilon_high", "the same for rising", {}, {.traits = kNoneUnsets, .unstated = "epsilon"}};
  NumberKey delta{this, "delta", "the largest ratio of probabilities that counts, whatever the advantage",
      {.is_positive = true}, {.traits = kNoneUnsets}};
  ChoiceKey importance_sampling_level{this, "importance_sampling_level",
      "whether each token has its own ratio, or each completion the mean of them",
      {.by_default = "token", .choices = "token sequence"}};
  SwitchKey mask_truncated_completions{this, "mask_truncated_completions",
      "leave out of the loss each completion that is cut at its greatest length"};
  NumberKey beta{this, "beta", "the factor of the KL divergence from the reference; at 0 there is no reference",
      {.by_default = 0}};
  SwitchKey use_bias_correction_kl{this, "use_bias_correction_kl", "multiply each token's divergence by its ratio",
      {.by_default = true}, {.when = [this](const JobFacts&) { return beta.value() > 0; }}};
  TextKey ref_model{this, "ref_model", "the reference's folder or hub name; it must have the model's shape", {},
      {.when = [this](const JobFacts&) { return beta.value() > 0; },
       .traits = kMayDiffer | kNamesInput | kNoneUnsets,
       .unstated = "the model as training finds it"}};
  SwitchKey log_completions{this, "log_completions",
      "show sample completions with their rewards in the log, on the terminal and in the report"};
  IntegerKey num_completions_to_print{this, "num_completions_to_print", "how many of them",
      {.by_default = 8, .least = 1}, {.when = [this](const JobFacts&) { return log_completions.value(); }, .traits = kNoneUnsets}};
  SwitchKey log_unique_prompts{this, "log_unique_prompts", "show at most one for each prompt", {},
      {.when = [this](const JobFacts&) { return log_completions.value(); }}};
};

// clang-format on

}  // namespace partita
