#pragma once

#include <optional>
#include <string>

#include "runtime/job/learning_rate.h"
#include "runtime/job/loss_scaler.h"
#include "runtime/job/objective_settings.h"

namespace partita {

class ConfigSection;
class Job;

struct OptimizerSettings {
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  bool decoupled = true;           // AdamW; otherwise the decay joins the gradient
  bool decays_everything = false;  // otherwise biases and norms are left alone, as by transformers' Trainer
  bool corrects_bias = true;
  double max_gradient_norm = 0;  // 0: no clipping
  bool is_named_by_config = false;
};

// When something recurs during training.
struct Cadence {
  enum class Kind { never, steps, epoch, best };  // `best` is for saving: after an evaluation that beats all before

  Kind kind = Kind::never;
  double steps = 0;  // below 1, a share of all the steps
  bool includes_last_step = false;
  int64_t multiple = 1;  // of `steps`, once that is rounded

  // `step` counts from 1. Never true for `best`.
  bool is_due(int64_t step, int64_t total_steps, bool ends_epoch) const;
};

struct BestModelSettings {
  std::string metric;  // with its eval_ prefix
  bool greater_is_better = false;
  bool loads_at_end = false;
};

// What a job and its DeepSpeed config say together about training. A user's defaults are those of the keys.
struct TrainingSettings {
  int64_t micro_batch = 1;  // rows for each rank
  int64_t accumulation = 1;
  std::optional<int64_t> max_steps;  // takes the place of `epochs`
  double epochs = 1;
  bool shuffles = true;
  bool groups_by_length = false;
  bool drops_last = false;  // an epoch's last rows, if they do not fill a micro-batch on every rank
  uint64_t seed = 0;
  uint64_t data_seed = 0;

  bool averages_tokens = true;  // over all ranks; otherwise the loss is the mean of the ranks' own means
  OptimizerSettings optimizer;
  LearningRate learning_rate;
  LossScaler::Settings loss_scale;    // a constant 1, except in fp16
  std::optional<bool> recomputes;     // gradient_checkpointing; unset, as far as memory demands
  bool offloads_activations = false;  // even if memory does not demand it
  bool measures_tokens = false;       // the log has TRL's num_tokens, and measures such as the entropy
  bool has_dropout = true;
  std::optional<double> router_loss_weight;  // in place of the model's
  bool adds_router_loss = false;             // even if the model does not ask for it

  std::optional<DpoSettings> dpo;  // at most one of the two
  std::optional<GrpoSettings> grpo;
  bool holds_reference = false;  // a copy of the weights that train, as they began

  Cadence logging;
  bool logs_first_step = false;
  Cadence evaluation;
  bool evaluates_on_start = false;
  double evaluation_delay = 0;  // in the unit of `evaluation`
  Cadence saving;
  std::optional<int64_t> save_total_limit;
  bool saves_only_model = false;
  std::optional<BestModelSettings> best;

  bool needs_reference() const { return dpo || (grpo && grpo->beta > 0); }
};

// All but the loss scale, which goes with the precision: see read_engine_settings.
TrainingSettings read_training_settings(const Job& job, const ConfigSection& config, int ranks);

}  // namespace partita
