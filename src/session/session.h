#pragma once

#include <optional>

#include "runtime/training/training_run.h"
#include "session/notices.h"
#include "session/progress.h"
#include "session/resident_model.h"
#include "session/run_identity.h"
#include "session/run_output.h"
#include "session/unfinished_work.h"

namespace partita {

// A user's own code. Any may be empty.
struct SessionHooks {
  ComputeMetrics compute_metrics;
  PreprocessLogits preprocess_logits;
  TrainerCallback callback;
  std::function<void()> poll;  // between tokens, batches and steps; it may throw
  std::function<bool()> is_preempted;
};

struct EvaluationOptions {
  const LayeredSettings* job = nullptr;  // that the assignment was read from, if the work may be resumed
  Steering steering;
  bool shows_progress = true;  // unless disable_tqdm says otherwise
  bool wants_arrays = false;
  bool is_prediction = false;  // it gets no line in the log
};

struct Outcome {
  Json metrics;
  EvalPrediction arrays;  // if they were wanted
};

// What the commands and the library both do with a job: its stages, their results, and what the user is told. All that
// is not const is collective, except log().
class Session {
 public:
  // Reads the job, and no weights. `world` and `job` must outlive it.
  Session(World& world, const LayeredSettings& job, std::optional<int> gpu, Purpose purpose, const TaskInputs& inputs,
          SessionHooks hooks, const ResidentModel* replaced = nullptr);

  // From here on, results go into `folder`. It is made, and none of its files changes yet.
  void open_output(const std::filesystem::path& folder);
  // The ranks' logs and TensorBoard's events, which replace nothing.
  void open_logs(const std::optional<std::filesystem::path>& folder);
  // Each takes the folder over, or throws a Refusal, and then opens the logs. The first opens output_dir if it is not
  // open. Work that needs one of them calls it itself.
  void begin_training();
  void begin_results();

  // Its results are logged, and kept for the output files.
  Outcome evaluate(const std::shared_ptr<Assignment>& assignment, const EvaluationOptions& options);
  // Its results are only returned.
  Evaluation run_quietly(const std::shared_ptr<Assignment>& assignment, const Steering& steering);
  // Returns false if it was preempted.
  bool train(bool evaluates_at_end);
  // One optimizer step on `rows`, or else on the training data's next.
  Json step(const std::optional<RowSource>& rows, std::optional<double> learning_rate);
  std::filesystem::path save_checkpoint();
  // Into output_dir, unless a `folder` is given.
  void save_model(const std::optional<std::filesystem::path>& folder);
  // Waits for a checkpoint that is being written.
  void finish_saving();
  void log(const Json& values);
  void write_results();

  ResidentModel& model() { return model_; }
  Notices& notices() { return notices_; }
  const RunOutput& output() const { return output_; }
  Json training_metrics() const;
  std::filesystem::path latest_checkpoint() const { return run_.value().latest_folder(); }

 private:
  OutputJob describe(const std::string& command) const;
  SavedState state_to_save() const;
  TrainingRun& training_run();
  RowJournal* open_journal(const Assignment& assignment, const EvaluationOptions& options);
  Outcome measure(const std::shared_ptr<Assignment>& assignment, EvaluationHooks hooks, bool wants_arrays);
  Json evaluate_in_training(int64_t step, const std::function<void()>& between_batches);
  Json compute_user_metrics(const Task& task, const EvalPrediction& arrays) const;
  void announce_evaluation(const Json& metrics);
  void show_step(const Json& values);
  void keep_training();
  TrainerEvent event_of(TrainerEvent::Kind kind, const Json& values) const;
  void notify(TrainerEvent::Kind kind, const Json& values);

  World& world_;
  const LayeredSettings& job_;
  SessionHooks hooks_;
  ResidentModel model_;
  RunOutput output_;
  Notices notices_;
  UnfinishedWork unfinished_;
  std::optional<bool> disables_progress_;
  std::optional<RunIdentity> identity_;  // on rank 0, if the task trains
  std::optional<OutputFolder> folder_;
  std::optional<std::filesystem::path> results_folder_;  // once the folder is taken over
  bool is_training_ = false;                             // inside train()
  TrainerControl control_;
  std::optional<TrainingRun> run_;
  std::optional<ProgressBar> training_progress_;
};

}  // namespace partita
