#include "runtime/training/recipe.h"

#include <algorithm>

#include "core/error.h"
#include "model/micro_batch.h"
#include "runtime/data/token_dealing.h"

namespace partita {
namespace {

// A pass holds the tokens of per_device_train_batch_size completions of the greatest length.
BatchLimits limits_of_completions(Shapes prompts, int64_t micro_batch, bool has_encoder) {
  BatchLimits limits;
  for (const ExampleShape& prompt : prompts) {
    const int64_t source = has_encoder ? prompt.source : 0;
    const int64_t inputs = prompt.max_new_tokens + (has_encoder ? 0 : prompt.source - 1);
    limits = covering(limits, {0, micro_batch * source, micro_batch * inputs, std::max(source, inputs)});
  }
  return limits;
}

}  // namespace

Capacity training_capacity(DataKind kind, Shapes examples, const TrainingSettings& settings, bool has_encoder) {
  if (kind == DataKind::plain || examples.empty()) return training_capacity(examples, settings);
  const bool are_pairs = kind == DataKind::pairs;
  BatchLimits limits = are_pairs ? limits_by_tokens(examples, settings)
                                 : limits_of_completions(examples, settings.micro_batch, has_encoder);
  if (!are_pairs) limits.sequences = std::min(most_packs_of_a_pass(settings), kLargestBatch);
  if (!has_encoder) limits.unshared_tokens = limits.target_tokens * (are_pairs ? 2 : kMostCopies);
  Capacity capacity{{PassKind::train, PassKind::score}, limits, limits};
  if (has_encoder) capacity.passes.insert(PassKind::prefill);
  return capacity;
}

Capacity RecipeParts::capacity_for(const Dataset& rows) const {
  return training_capacity(rows.kind, shapes_of(rows.examples), settings, spec.encoder.has_value());
}

Capacity RecipeParts::capacity_for_own_rows() const {
  return training_capacity(data.kind, data.examples.shapes(), settings, spec.encoder.has_value());
}

RecipeEvaluation Recipe::evaluate(const EvalSet& set, const Moment& /*now*/) {
  throw Error("{} needs DPO or GRPO to be evaluated", set.data.key);
}

StepResult Supervised::take_step(RowOrder& order, DataPosition& position, const Moment& now) {
  return learn(parts_.policy.train_step({}), parts_.data.take(order.take(position)).examples, now.learning_rate);
}

StepResult Supervised::take_step(const Dataset& rows, const Moment& now) {
  TrainStep& step = parts_.policy.train_step(parts_.capacity_for(rows));
  if (std::ranges::all_of(rows.examples, [](const Example& row) { return row.token_weights.empty(); }))
    return learn(step, rows.examples, now.learning_rate);
  TokenWeights objective(temperature_);
  return step.run(rows.examples, all_rows(rows.examples), objective, now.learning_rate);
}

StepResult Supervised::learn(TrainStep& step, const std::vector<Example>& examples, double rate) const {
  const RowIndices rows = all_rows(examples);
  CrossEntropy objective(loss_);
  StepResult result = step.run(examples, rows, objective, rate);
  if (parts_.settings.measures_tokens) {
    result.measures.add(objective.measure(parts_.world, find_packs(examples, rows),
                                          parts_.settings.micro_batch * parts_.world.placement().size));
  }
  return result;
}

}  // namespace partita
