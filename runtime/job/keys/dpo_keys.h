#pragma once

#include "runtime/job/key_types.h"
#include "runtime/job/training_method.h"

namespace partita {

// clang-format off

// The fields of TRL's DPOConfig.
struct DpoKeys : KeyGroup {
  DpoKeys(Layers layers, const TrainingMethod& method)
      : KeyGroup(layers, "dpo", {.when = [&method](const JobFacts& job) { return is_dpo(method) && job.trains; }}) {}

  WordsKey loss_type{this, "loss_type", "the losses, which are added up",
      {.by_default = WordsType::Value{"sigmoid"}, .choices = "sigmoid hinge ipo robust sft"}, {.unstated = "sigmoid"}};
  NumbersKey loss_weights{this, "loss_weights", "the factor of each", {}, {.traits = kNoneUnsets, .unstated = "1"}};
  NumberKey beta{this, "beta", "how closely the model is held to the reference",
      {.by_default = 0.1, .is_positive = true}};
  NumberKey label_smoothing{this, "label_smoothing", "for the robust loss: the share of pairs that are the wrong way round",
      {.by_default = 0, .most = 0.5, .is_under_most = true},
      {.when = [this](const JobFacts&) { return std::ranges::count(loss_type.value(), "robust") > 0; }}};
  TextKey ref_model{this, "ref_model", "the reference's folder or hub name; it must have the model's shape", {},
      {.traits = kMayDiffer | kNamesInput | kNoneUnsets, .unstated = "the model as training finds it"}};
  SwitchKey precompute_ref_log_probs{this, "precompute_ref_log_probs",
      "score all pairs with the reference before the first step, and then do without its weights"};
};

// clang-format on

}  // namespace partita
