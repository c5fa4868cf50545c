#pragma once

#include <memory>
#include <optional>

#include "runtime/evaluator.h"
#include "runtime/training/learner.h"

namespace partita {

struct Assignment {
  Task task;
  std::optional<RunPlan> plan;  // none if the task neither trains nor has rows
};

// A model whose shards stay in memory from one task to the next. Weights are read when they are first needed. All that
// is not const is collective, and needs a BackendUse.
class ResidentModel {
 public:
  // Checks that the ranks hold the same task, and that it fits: in the memory that is free, or in what `replaced` had,
  // which must then be gone before this one's weights are read.
  ResidentModel(World& world, const LayeredSettings& job, std::optional<int> gpu, Task task,
                const ResidentModel* replaced = nullptr);

  // Reads and checks another task for this model.
  std::shared_ptr<Assignment> prepare(const LayeredSettings& job, Purpose purpose, const TaskInputs& inputs);
  // Graphs are kept until another assignment comes.
  Evaluation evaluate(const std::shared_ptr<Assignment>& assignment, const EvaluationHooks& hooks);
  // With room for the task's training data, and for micro-batches within `limits`.
  Learner& learner(const BatchLimits& limits = {});
  Engine& engine_for(const std::shared_ptr<Assignment>& assignment);
  // Frees the weights, with whatever training has done to them.
  void unload();

  const std::shared_ptr<Assignment>& own() const { return own_; }
  const Task& task() const { return own_->task; }
  const Backend& backend() const { return backend_; }
  // Null until they are made.
  const Engine* engine() const { return engine_ ? &*engine_ : nullptr; }
  const Learner* existing_learner() const { return learner_ ? &*learner_ : nullptr; }

 private:
  void follow(std::shared_ptr<Assignment> next, const BatchLimits& training_limits);

  World& world_;
  std::shared_ptr<Assignment> own_;
  Backend backend_;
  BatchLimits training_limits_;
  std::shared_ptr<Assignment> current_;  // whose plan the engine follows
  std::optional<Engine> engine_;
  std::optional<Learner> learner_;
  std::optional<Evaluator> evaluator_;
  bool is_evaluating_ = false;
};

}  // namespace partita
