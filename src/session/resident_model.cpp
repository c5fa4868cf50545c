#include "session/resident_model.h"

#include "session/same_job.h"

namespace partita {

ResidentModel::ResidentModel(World& world, const LayeredSettings& job, std::optional<int> gpu, Task task,
                             const ResidentModel* replaced)
    : world_(world), own_(std::make_shared<Assignment>(Assignment{std::move(task)})) {
  Task& own = own_->task;
  require_same_task(world, job, own);
  backend_ = open_backend(world, gpu, own.engine.training.has_value());
  if (replaced != nullptr) backend_.memory = replaced->backend_.memory;
  if (!own.engine.training && own.dataset.examples.empty()) return;
  own.training_limits = training_limits_ = own_->plan.emplace(agree_on_plan(world, backend_, own)).training_limits;
}

std::shared_ptr<Assignment> ResidentModel::prepare(const LayeredSettings& job, Purpose purpose,
                                                   const TaskInputs& inputs) {
  auto assignment = std::make_shared<Assignment>();
  check_together(world_, [&] { assignment->task = derive_task(task(), job, purpose, inputs); });
  require_same_rows(world_, assignment->task.dataset);
  assignment->task.training_limits = training_limits_;
  assignment->plan = agree_on_plan(world_, backend_, assignment->task);
  return assignment;
}

Evaluation ResidentModel::evaluate(const std::shared_ptr<Assignment>& assignment, const EvaluationHooks& hooks) {
  Engine& engine = engine_for(assignment);
  if (!evaluator_) evaluator_.emplace(world_, engine, assignment->task);
  is_evaluating_ = true;
  const std::unique_ptr<bool, void (*)(bool*)> ending(&is_evaluating_, [](bool* flag) { *flag = false; });
  return evaluator_->evaluate(hooks);
}

Learner& ResidentModel::learner(const BatchLimits& limits) {
  follow(current_ ? current_ : own_, covering(training_limits_, limits));
  if (!learner_) learner_.emplace(world_, backend_, engine_.value(), task());
  learner_->fit_plan();
  return *learner_;
}

Engine& ResidentModel::engine_for(const std::shared_ptr<Assignment>& assignment) {
  follow(assignment, training_limits_);
  return engine_.value();
}

void ResidentModel::unload() {
  evaluator_.reset();
  learner_.reset();
  engine_.reset();
  current_.reset();
}

void ResidentModel::follow(std::shared_ptr<Assignment> next, const BatchLimits& training_limits) {
  if (is_evaluating_) throw Error("the model is in the middle of a batch, so a function that it calls cannot use it");
  if (next->plan.value().training_limits != training_limits) {
    next->task.training_limits = training_limits;
    next->plan = agree_on_plan(world_, backend_, next->task);
    training_limits_ = training_limits;
  } else if (next == current_) {
    return;
  }
  evaluator_.reset();
  current_.reset();
  if (engine_) {
    engine_->follow(*next->plan);
  } else {
    engine_.emplace(backend_, next->task, *next->plan);
  }
  current_ = std::move(next);
}

}  // namespace partita
