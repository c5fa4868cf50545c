#include "runtime/session/resolved_keys.h"

#include <array>
#include <cmath>

#include "io/secrets.h"
#include "runtime/data/row_order.h"

namespace partita {
namespace {

// A count of steps is an integer, and a share of them is not.
Json steps_or_share(double steps) {
  return steps == std::floor(steps) ? Json(static_cast<int64_t>(steps)) : Json(steps);
}

void add_cadence(const std::string& name, const Cadence& cadence, Json& keys) {
  constexpr std::array kStrategies{"no", "steps", "epoch", "best"};
  keys[name + "_strategy"] = kStrategies.at(static_cast<size_t>(cadence.kind));
  if (cadence.kind != Cadence::Kind::steps) return;
  keys[name + "_steps"] = steps_or_share(cadence.steps * static_cast<double>(cadence.multiple));
}

// The epochs that training begins.
int64_t planned_epochs(const TrainingSettings& training, Shapes examples, int ranks) {
  if (!training.max_steps) return static_cast<int64_t>(std::ceil(training.epochs));
  return examples.empty() ? 0 : ceil_div(*training.max_steps, RowOrder(examples, training, ranks).steps_an_epoch());
}

}  // namespace

Json resolved_training_keys(const TrainingSettings& training) {
  const OptimizerSettings& optimizer = training.optimizer;
  const LearningRate& rate = training.learning_rate;
  Json keys{{"per_device_train_batch_size", training.micro_batch},
            {"train_batch_size", training.micro_batch},
            {"gradient_accumulation_steps", training.accumulation},
            {"num_train_epochs", training.epochs},
            {"max_steps", training.max_steps.value_or(-1)},
            {"seed", training.seed},
            {"data_seed", training.data_seed},
            {"learning_rate", rate.peak},
            {"warmup_steps", rate.warmup_steps > 0 ? Json(rate.warmup_steps) : steps_or_share(rate.warmup_share)},
            {"weight_decay", optimizer.weight_decay},
            {"adam_beta1", optimizer.beta1},
            {"adam_beta2", optimizer.beta2},
            {"adam_epsilon", optimizer.epsilon},
            {"max_grad_norm", optimizer.max_gradient_norm},
            {"gradient_checkpointing", training.recomputes.value_or(false)},
            {"logging_first_step", training.logs_first_step},
            {"eval_delay", training.evaluation_delay},
            {"load_best_model_at_end", training.best && training.best->loads_at_end}};
  if (const auto& dpo = training.dpo) keys["beta"] = dpo->beta;
  if (const auto& grpo = training.grpo) {
    keys.update(Json{{"beta", grpo->beta},
                     {"num_generations", grpo->group},
                     {"generation_batch_size", grpo->generation_batch},
                     {"num_iterations", grpo->iterations},
                     {"max_completion_length", grpo->longest_completion}});
  }
  add_cadence("logging", training.logging, keys);
  add_cadence("eval", training.evaluation, keys);
  add_cadence("save", training.saving, keys);
  if (training.save_total_limit) keys["save_total_limit"] = *training.save_total_limit;
  if (training.best) {
    keys["metric_for_best_model"] = training.best->metric;
    keys["greater_is_better"] = training.best->greater_is_better;
  }
  return keys;
}

Json resolved_keys(const Job& job, const CheckedJob& checked, const Placement& placement) {
  Json keys = without_secrets(job.stated());
  for (const auto& item : keys.items()) {
    if (job.find(item.key())->arity() == Arity::optional_boolean) item.value() = plain_value(item.value());
  }
  keys.emplace("output_dir", job.output.output_dir.value());
  // Callbacks expect a number here, so an unset key reads as transformers' default.
  const int64_t evaluation_batch = job.evaluation.per_device_eval_batch_size.stated().value_or(8);
  keys.update(Json{{"bf16", checked.engine.dtype == DType::bf16},
                   {"fp16", checked.engine.dtype == DType::f16},
                   {"per_device_eval_batch_size", evaluation_batch},
                   {"eval_batch_size", evaluation_batch},
                   {"world_size", placement.size},
                   {"process_index", placement.rank},
                   {"local_process_index", placement.local_rank},
                   {"local_rank", placement.local_rank},
                   {"should_log", placement.local_rank == 0},
                   {"should_save", placement.rank == 0}});
  if (const IntegerKey& length = job.sft.max_length; job.method.cuts_rows) {
    keys["max_length"] = length || !length.is_given() ? Json(length.value()) : Json();
  }
  if (const auto& training = checked.engine.training) {
    keys.update(resolved_training_keys(*training));
    keys["planned_epochs"] = planned_epochs(*training, checked.training_data.examples.shapes(), placement.size);
  }
  return keys;
}

}  // namespace partita
