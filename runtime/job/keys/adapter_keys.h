#pragma once

#include "runtime/job/key_types.h"

// LoRA, under the names of TRL's ModelConfig.
namespace partita {

// clang-format off
struct AdapterKeys : KeyGroup {
  explicit AdapterKeys(Layers layers) : KeyGroup(layers, "LoRA") {}

  static constexpr int64_t kLargestRank = 4096;
  static bool may_add_adapter(const JobFacts& job) { return job.trains || job.is(JobFacts::Command::script); }
  static bool shapes_adapter(const JobFacts& job) { return may_add_adapter(job) && job.has_adapter; }

  SwitchKey use_peft{this, "use_peft", "train a LoRA adapter, and leave the model's own weights as they are", {},
      {.when = may_add_adapter}};
  IntegerKey lora_r{this, "lora_r", "the adapter's rank", {.by_default = 16, .least = 1, .most = kLargestRank},
      {.when = shapes_adapter}};
  NumberKey lora_alpha{this, "lora_alpha", "the adapter's result is scaled by this over its rank", {.by_default = 32},
      {.when = shapes_adapter}};
  NumberKey lora_dropout{this, "lora_dropout", "the share of the adapter's inputs that training drops",
      {.by_default = 0.05, .most = 1, .is_under_most = true}, {.when = shapes_adapter}};
  TextsKey lora_target_modules{this, "lora_target_modules",
      "the ends of the adapted modules' names, one regular expression, or all-linear", {},
      {.when = shapes_adapter, .unstated = "attention's queries and values"}};
  WordsKey lora_target_parameters{this, "lora_target_parameters",
      "the ends of the names of experts' stacks or routers' weights to adapt", {}, {.when = shapes_adapter}};
  WordsKey lora_modules_to_save{this, "lora_modules_to_save", "modules that train whole, such as lm_head", {},
      {.when = shapes_adapter}};
  SwitchKey use_rslora{this, "use_rslora", "divide lora_alpha by the rank's square root instead", {},
      {.when = shapes_adapter}};
  ChoiceKey lora_task_type{this, "lora_task_type", "the kind of model, which Partita reads from its config",
      {.choices = "CAUSAL_LM SEQ_2_SEQ_LM"}, {.when = never}};
  ConfigKey peft_config{this, "peft_config", "the fields of PEFT's LoraConfig, as a file or inline; it implies use_peft",
      {.when = may_add_adapter, .traits = kNamesInput}};
  SwitchKey merge{this, "merge", "for export: fold the adapter into its base, and write a whole model", {},
      {.when = command_is(JobFacts::Command::export_model)}};
};
// clang-format on

}  // namespace partita
