#pragma once

#include <functional>
#include <string>

#include "runtime/data/row_order.h"
#include "runtime/evaluation/evaluator.h"
#include "runtime/training/train_step.h"

namespace partita {

// The model that trains, as a recipe uses it. Each method is collective, and makes room for its work.
class Policy {
 public:
  virtual ~Policy() = default;

  virtual TrainStep& train_step(const Capacity& needed) = 0;
  // For the passes of `needed` that only score.
  virtual Engine& engine_to_score(const Capacity& needed) = 0;
  // Sizes the set's batches, which `evaluate` needs.
  virtual void cut(EvalSet& set) = 0;
  virtual Evaluation evaluate(const EvalSet& set, const EvaluationCallbacks& callbacks) = 0;
};

// What every recipe works with. The references must outlive the recipe.
struct RecipeParts {
  World& world;
  Policy& policy;
  const ModelSpec& spec;
  const TrainingSettings& settings;
  const StoredDataset& data;   // the job's training rows, if it has any
  std::function<void()> poll;  // between passes and tokens; it may throw

  Capacity capacity_for(const Dataset& rows) const;
  Capacity capacity_for_own_rows() const;
};

// Where training stands.
struct Moment {
  int64_t steps = 0;
  int64_t total_steps = 0;
  double epochs = 0;
  double learning_rate = 0;  // for a step
};

struct RecipeEvaluation {  // NOLINT(bugprone-exception-escape): destroying a JSON value may allocate
  Json metrics;            // without their prefix
  Evaluation generated;
  std::vector<double> rewards;  // of its sequences, in order
};

// A training method: it turns rows into an objective, and takes a step with that. All that is not const is
// collective.
class Recipe {
 public:
  virtual ~Recipe() = default;

  // Before the first step. `unfinished_work` is that of the checkpoint to resume from, if any. `guard` is to run on
  // every rank before a user's code that may end the job.
  virtual void begin(const std::string& /*unfinished_work*/, const std::function<void()>& /*guard*/) {}
  // On the job's rows that follow `position`, which it moves on.
  virtual StepResult take_step(RowOrder& order, DataPosition& position, const Moment& now) = 0;
  // On all of a script's rows.
  virtual StepResult take_step(const Dataset& rows, const Moment& now) = 0;
  // For a set of the recipe's own kind of rows. Plain rows need no recipe.
  virtual RecipeEvaluation evaluate(const EvalSet& set, const Moment& now);

  // What later steps still need of earlier ones, for a checkpoint.
  virtual std::string unfinished_work() const { return ""; }
};

// On labels: their cross-entropy, or where a script gives token_weights, their weighted log-probabilities.
class Supervised final : public Recipe {
 public:
  // `temperature` is that of those log-probabilities.
  Supervised(RecipeParts parts, const TokenLoss& loss, float temperature = 1)
      : parts_(std::move(parts)), loss_(loss), temperature_(temperature) {}

  StepResult take_step(RowOrder& order, DataPosition& position, const Moment& now) override;
  StepResult take_step(const Dataset& rows, const Moment& now) override;

 private:
  StepResult learn(TrainStep& step, const std::vector<Example>& examples, double rate) const;

  RecipeParts parts_;
  TokenLoss loss_;
  float temperature_;
};

// What steps on any of the rows need of an engine. For pairs and prompts, that includes passes that only score.
Capacity training_capacity(DataKind kind, Shapes examples, const TrainingSettings& settings, bool has_encoder);

}  // namespace partita
