#pragma once

#include "partition/optimizer.h"
#include "runtime/data/example_store.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/model_weights.h"
#include "runtime/training/objective.h"
#include "runtime/training/router_loss.h"

namespace partita {

// The same on every rank.
struct StepResult {          // NOLINT(bugprone-exception-escape): destroying a JSON value may allocate
  double loss = 0;           // as the objective averages it
  double gradient_norm = 0;  // before clipping; not finite if the step was skipped
  double learning_rate = 0;
  double loss_scale = 1;
  int64_t rows = 0;  // a pack is one
  int64_t tokens = 0;
  int64_t row_tokens = 0;  // with those that no label follows
  double seconds = 0;      // this rank's
  Measures measures;       // a recipe adds to these two
  Json completions;        // those to show, or null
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

// What steps on any of `examples` need of an engine.
Capacity training_capacity(Shapes examples, const TrainingSettings& settings);

// Takes optimizer steps on an engine's weights: forward, the objective and backward for each micro-batch, and then the
// update. It holds this rank's gradients and optimizer state, and knows no data set.
class TrainStep {
 public:
  // Carries on from the weights' checkpoint, if they are resumed. The engine's plan must train, and the arguments but
  // `weights` must outlive it.
  TrainStep(World& world, Backend& backend, Engine& engine, const ModelWeights& weights,
            const TrainingSettings& settings);

  // Later steps are cut into passes within these, which lie within the engine's capacity. At first they are that.
  void set_limits(const BatchLimits& limits) { limits_ = limits; }
  // Collective, and it may throw Divergence. Every rank passes all the step's `rows`, and computes its share of them.
  // `stopwatch` has run since the step began.
  StepResult run(const std::vector<Example>& examples, const RowIndices& rows, Objective& objective,
                 double learning_rate, const Stopwatch& stopwatch = {});
  double scheduled_rate(int64_t total_steps) const { return settings_.learning_rate.at(updates_, total_steps); }
  void count_earlier_steps(const TrainingTotals& totals) { totals_ = totals; }
  // Collective. The optimizer's fp32 copies too.
  void load_weights(const WeightReader& reader);

  int64_t steps() const { return steps_; }
  // With the optimizer's, what a checkpoint needs of it to carry on.
  Json state() const;
  const TrainingTotals& totals() const { return totals_; }
  // With this rank's rows of the last update all stepped.
  const Optimizer& optimizer() {
    optimizer_.settle_own_rows();
    return optimizer_;
  }
  const Layout& layout() const { return engine_.store().layout(); }

 private:
  // What this rank's micro-batches of a step have found so far.
  struct OwnPart {
    double loss = 0;
    RowIndices faulty_rows;  // whose scores are not finite
    std::optional<RouterLoss> router_loss;
  };

  void restore(const ShardedCheckpoint& checkpoint);
  // `places` are among the step's `rows`.
  MicroBatch batch_of(const std::vector<Example>& examples, const RowIndices& rows, const RowIndices& places,
                      const Objective& objective) const;
  // None if the step has no such loss.
  std::optional<RouterLoss> start_router_loss() const;
  // The gradients are those of the objective's loss times `scale`.
  void run_micro_batch(const std::vector<Example>& examples, const RowIndices& rows, const RowIndices& places,
                       Objective& objective, double scale, OwnPart& own);
  void update(const StepResult& step);

  World& world_;
  Engine& engine_;
  const TrainingSettings& settings_;
  BatchLimits limits_;
  Gradients gradients_;
  Optimizer optimizer_;
  LossScaler scaler_;

  TrainingTotals totals_;
  int64_t steps_ = 0;
  int64_t updates_ = 0;  // the steps that were not skipped
};

}  // namespace partita
