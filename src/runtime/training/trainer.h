#pragma once

#include <functional>
#include <optional>

#include "runtime/evaluator.h"
#include "runtime/training/checkpoint_saver.h"
#include "runtime/training/learner.h"
#include "runtime/training/training_log.h"

namespace partita {

// The training loop: steps, and between them the log, evaluations on the same shards, and checkpoints.
class Trainer {
 public:
  struct Hooks {
    std::function<void(const StepResult&)> on_step;
    std::function<void(const Json& line)> on_evaluation;  // on rank 0
    std::function<bool()> wants_stop;                     // true on any one rank stops them all
  };

  struct Evaluated {
    int64_t step = 0;  // whose weights
    Evaluation evaluation;
    Json predictions;  // on rank 0
    Json metrics;
  };

  // Collective. The arguments must outlive it.
  Trainer(World& world, Backend& backend, const Task& task, const RunPlan& plan, std::filesystem::path output_dir);

  // Collective. Trains to the last step, exports the model and evaluates it. Returns false if it was asked to stop
  // first; a checkpoint then holds the last step taken.
  bool run(const Hooks& hooks);

  int64_t total_steps() const { return learner_.total_steps(); }
  const Learner& learner() const { return learner_; }
  const Evaluator& evaluator() const { return evaluator_; }
  const std::optional<Evaluated>& evaluated() const { return evaluated_; }
  // The checkpoint that metric_for_best_model prefers.
  std::optional<std::filesystem::path> best_folder() const;
  std::filesystem::path latest_folder() const { return saver_->folder_of(learner_.steps()); }

 private:
  struct Stopped {};
  struct Best {
    int64_t step = 0;
    double value = 0;
  };

  void restore(const Json& progress);
  void take_step(const Hooks& hooks);
  void log_step(const StepResult& step);
  bool evaluation_is_due() const;
  void evaluate(int64_t step, const Hooks& hooks);
  bool becomes_best();
  void save(bool weights_only);
  void conclude(const Hooks& hooks);
  void stop_if_asked(const Hooks& hooks);
  bool is_due(const Cadence& cadence) const {
    return cadence.is_due(learner_.steps(), total_steps(), learner_.is_between_epochs());
  }

  World& world_;
  const Task& task_;
  const TrainingSettings& settings_;
  std::filesystem::path output_dir_;
  Evaluator evaluator_;
  Learner learner_;
  std::optional<CheckpointSaver> saver_;
  std::optional<TrainingLog> log_;  // on rank 0

  double unlogged_loss_ = 0;
  int64_t unlogged_steps_ = 0;
  std::optional<Evaluated> evaluated_;
  std::optional<Best> best_;
  std::optional<int64_t> saved_step_;
  bool saved_whole_ = false;  // with the optimizer's state
};

}  // namespace partita
