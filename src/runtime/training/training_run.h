#pragma once

#include <functional>
#include <optional>

#include "runtime/training/checkpoint_saver.h"
#include "runtime/training/learner.h"

namespace partita {

// The training loop: steps, and between them the log, evaluations on the same shards, and checkpoints. All that is
// not const is collective.
class TrainingRun {
 public:
  struct Hooks {
    // Evaluates the weights of `step`, calls `between_batches` on every rank alike, and returns the metrics.
    std::function<Json(int64_t step, const std::function<void()>& between_batches)> evaluate;
    std::function<void(const Json& line)> log;
    std::function<void(TrainerEvent::Kind, const Json& values)> notify;
    std::function<void(const std::string& text)> note;
    std::function<bool()> is_preempted;  // true on any one rank makes them all save and stop
  };

  // The references must outlive it, and `output` must have begun training. Every checkpoint holds `identity`. `control`
  // is what the callbacks behind `hooks` may change.
  TrainingRun(World& world, Learner& learner, const Task& task, SavedState state, Json identity, OutputFolder& output,
              Hooks hooks, TrainerControl& control);

  // Trains to the last step, or until `control` stops it, and exports the model. Returns false if it was preempted
  // first; a checkpoint then holds the last step taken.
  bool run(bool evaluates_at_end);
  // For a step that a caller's own loop took: logs it if that is due, and returns its result as a line of the log.
  Json record(const StepResult& step);
  // Returns once the checkpoint is whole.
  void save_checkpoint();
  void finish_saving() { saver_->finish(); }

  // Of all evaluations, whether or not their steps were saved.
  std::optional<double> best_metric() const { return best_metric_; }
  // The checkpoint that metric_for_best_model prefers, unless it is gone.
  std::optional<std::filesystem::path> best_folder() const;
  std::filesystem::path latest_folder() const { return saver_->folder_of(learner_.steps()); }
  // Once it has run to its end: the checkpoint that holds the model's weights, if any does.
  std::optional<std::filesystem::path> checkpoint_of_weights() const;

 private:
  struct Preempted {};
  struct Conclusion {
    int64_t steps = 0;
    std::optional<std::filesystem::path> checkpoint;
  };
  struct Best {
    int64_t step = 0;
    double value = 0;
  };

  void restore(const Json& progress);
  void take_step();
  void evaluate_and_save();
  Json describe(const StepResult& step, double loss) const;
  bool log_is_due() const;
  void log(const StepResult& step);
  bool evaluation_is_due() const;
  Json evaluate(int64_t step);
  bool becomes_best(const Json& metrics, bool may_be_saved);
  void save(bool weights_only);
  // Collective. Says so, and forgets it, if the best checkpoint is gone.
  void check_best();
  bool conclude(bool evaluates);
  void stop_if_preempted();
  // Makes a field of the control true on every rank if it is on any.
  bool agreed(bool& wish) { return wish = world_.maximum(wish ? 1 : 0) == 1; }
  bool is_due(const Cadence& cadence) const {
    return cadence.is_due(learner_.steps(), learner_.total_steps(), learner_.is_between_epochs());
  }

  World& world_;
  Learner& learner_;
  const Task& task_;
  const TrainingSettings& settings_;
  Json identity_;
  OutputFolder& output_;
  Hooks hooks_;
  TrainerControl& control_;
  std::optional<CheckpointSaver> saver_;

  double unlogged_loss_ = 0;
  int64_t unlogged_steps_ = 0;
  std::optional<int64_t> evaluated_step_;
  bool owes_evaluation_ = false;  // the last step's is due and has not ended, so a checkpoint says so
  std::optional<Best> best_;
  std::optional<double> best_metric_;
  std::optional<int64_t> saved_step_;
  bool saved_whole_ = false;  // with the optimizer's state
  bool has_callers_steps_ = false;
  Conclusion concluded_;
};

// For exporting or saving what `learner` has trained.
SavedState state_of(const Learner& learner, const Layout& layout);
// The weights as the task reads them, all on rank 0.
SavedState unchanged_state(const Task& task, World& world);
ModelFiles files_of(const Task& task);

}  // namespace partita
