#pragma once

#include <deque>

#include "runtime/job/key_types.h"

// The keys of transformers and DeepSpeed that Partita accepts, and does not apply.
namespace partita {

// Refuses any value but None and `neutral`, which is null if the setting has to be absent.
void require_neutral(const Setting& setting, const Json& neutral, std::string_view remedy);

// A key whose every value but one would change the results in a way that is not implemented. Its help is the remedy.
class FixedKey : public Key {
 public:
  FixedKey(KeyGroup* group, std::string_view name, Json neutral, std::string_view remedy);

  const Json& neutral() const { return neutral_; }
  void check(const Setting& setting) const { require_neutral(setting, neutral_, help()); }

 private:
  Json neutral_;
};

struct FixedKeys : KeyGroup {
  enum class Scope { every_job, generation, training, dpo_and_grpo };

  FixedKeys(Layers layers, Scope scope);

  // Throws InputError unless each of the job's values is neutral.
  void check() const;

  std::deque<FixedKey> all;
};

// clang-format off
// These have no effect, and are refused where they would have one. The help says where.
struct GuardedKeys : KeyGroup {
  explicit GuardedKeys(Layers layers) : KeyGroup(layers, "Guarded", {.when = never}) {}

  ConfigKey accelerator_config{this, "accelerator_config",
      "in training, with split_batches or gradient_accumulation_kwargs.num_steps", {.traits = kNoneUnsets}};
  TextKey cache_implementation{this, "cache_implementation", "in generation, if it is quantized", {},
      {.traits = kNoneUnsets}};
  SwitchKey eval_do_concat_batches{this, "eval_do_concat_batches", "if it is false, and there is a compute_metrics",
      {.by_default = true}};
  SwitchKey ignore_data_skip{this, "ignore_data_skip", "if it is true, and training resumes"};
  TextsKey include_for_metrics{this, "include_for_metrics", "unless it is empty, if there is a compute_metrics"};
  SwitchKey include_inputs_for_metrics{this, "include_inputs_for_metrics",
      "if it is true, and there is a compute_metrics"};
  TextsKey label_names{this, "label_names", "unless it is labels", {}, {.traits = kNoneUnsets}};
  ConfigKey model_init_kwargs{this, "model_init_kwargs",
      "if an argument would change the model; dtype, revision, cache_dir, token and trust_remote_code are applied"};
  SwitchKey restore_callback_states_from_checkpoint{this, "restore_callback_states_from_checkpoint",
      "if it is true, and training resumes with a callback that has a state"};
  IntegerKey tp_size{this, "tp_size", "in training, above 1", {.by_default = 0}};
  SwitchKey trust_remote_code{this, "trust_remote_code",
      "if it is true, and config.json's auto_map names code for the model"};
};
// clang-format on

// These never have an effect.
struct IdleKeys : KeyGroup {
  explicit IdleKeys(Layers layers);

  std::deque<Key> all;
};

}  // namespace partita
