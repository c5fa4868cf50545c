#pragma once

#include "partition/optimizer.h"
#include "runtime/engine.h"
#include "runtime/training/row_order.h"

namespace partita {

// The same on every rank.
struct StepResult {
  double loss = 0;           // the mean over the step's labels
  double gradient_norm = 0;  // before clipping; not finite if the step was skipped
  double learning_rate = 0;
  double loss_scale = 1;
  int64_t rows = 0;
  int64_t tokens = 0;
  double seconds = 0;  // this rank's
};

// The steps of this run, over its restarts. Those before another run's checkpoint are not counted.
struct TrainingTotals {
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  int64_t rows = 0;
  int64_t tokens = 0;
  double loss = 0;  // summed over the steps
  double seconds = 0;

  void add(const StepResult& step);
  double tokens_per_second() const { return steps > 0 ? static_cast<double>(tokens) / seconds : 0; }
};

// The loss or the gradient is not finite, and loss scaling cannot mend that. Every rank throws it at the same step.
class Divergence : public Error {
 public:
  using Error::Error;
};

// Takes optimizer steps on an engine's weights.
class Learner {
 public:
  // Carries on from the task's checkpoint, if it resumes one. The arguments must outlive it.
  Learner(World& world, Backend& backend, Engine& engine, const Task& task);

  static int64_t activation_bytes(const Task& task, const BatchLimits& limits);

  // Both are collective, and may throw Divergence. The first takes the next rows of the task's training data.
  StepResult step(double learning_rate);
  StepResult step(const std::vector<Example>& examples, double learning_rate);
  double scheduled_rate(int64_t total_steps) const { return settings_.learning_rate.at(updates_, total_steps); }
  // Resizes the activations to the training limits of the engine's plan.
  void fit_plan();
  void count_earlier_steps(const TrainingTotals& totals) { totals_ = totals; }
  // Collective. The masters too.
  void load_weights(const WeightReader& reader);

  int64_t steps() const { return steps_; }
  // 0 if neither max_steps nor training data tells.
  int64_t total_steps() const { return order_ ? order_->total_steps() : settings_.max_steps.value_or(0); }
  bool is_between_epochs() const { return position_.row == 0; }
  double epochs() const { return order_ ? order_->epochs_at(position_) : 0; }
  // With the optimizer's, all that a checkpoint needs to carry on.
  Json state() const;
  const TrainingTotals& totals() const { return totals_; }
  const Optimizer& optimizer() const { return optimizer_; }

 private:
  struct Activations {
    Activations(Device& device, const Task& task, const BatchLimits& limits);

    Workspace workspace;
    Tape tape;
  };

  void restore(const ShardedCheckpoint& checkpoint);
  StepResult step(const std::vector<Example>& examples, const Batch& rows, double learning_rate);
  // Forward and backward. Returns the sum of the labels' losses, and adds to `faulty` the rows whose loss is not
  // finite.
  double run_pass(const std::vector<Example>& examples, const Batch& rows, const Batch& places, float loss_scale,
                  Batch& faulty);
  void update(const StepResult& step);

  World& world_;
  Engine& engine_;
  TrainingKernels& kernels_;
  const Task& task_;
  const TrainingSettings& settings_;
  std::optional<RowOrder> order_;  // of the training data, if there is any
  std::unique_ptr<Activations> activations_;
  Gradients gradients_;
  Optimizer optimizer_;
  LossScaler scaler_;

  TrainingTotals totals_;
  DataPosition position_;
  int64_t steps_ = 0;
  int64_t updates_ = 0;  // the steps that were not skipped
};

}  // namespace partita
