#pragma once

#include <optional>

#include "runtime/report/output_folder.h"
#include "runtime/report/progress.h"
#include "runtime/report/run_output.h"
#include "runtime/session/job_start.h"
#include "runtime/session/measurement.h"
#include "runtime/session/run_identity.h"
#include "runtime/session/unfinished_work.h"
#include "runtime/training/training_loop.h"

namespace partita {

struct EvaluationOptions {
  const Job* job = nullptr;  // that the set was read from, if the work may be resumed
  Steering steering;
  bool shows_progress = true;  // unless disable_tqdm says otherwise
  bool wants_arrays = false;
  bool is_logged = true;
};

// What a session must know of the training that a TrainingSession does on its model.
struct TrainingStatus {
  const TrainingLoop* loop = nullptr;  // once it has begun
  bool is_running = false;
  std::optional<std::filesystem::path> checkpoint_of_weights;  // if one holds the weights as they are now
  std::optional<ProgressBar> progress;                         // on rank 0, while it runs
  TrainerControl control;                                      // which the user's callback may change
};

// A checked job, its loaded model and its output, for the commands and the library alike. It evaluates, and a
// TrainingSession trains through it. All that is not const is collective, except log().
class Session {
 public:
  // Reads the job, and no weights. `world` and `job` must outlive it.
  Session(World& world, const Job& job, std::optional<int> gpu, const JobOptions& options, UserFunctions user = {},
          const LoadedModel* replaced = nullptr);

  // From here on, results go into `folder`. It is made, and none of its files changes yet.
  void open_output(const std::filesystem::path& folder);
  // The ranks' logs and TensorBoard's events, which replace nothing.
  void open_logs(const std::optional<std::filesystem::path>& folder);
  // Each takes the folder over, or throws a Refusal, and then opens the logs. The first opens output_dir if it is not
  // open. Work that needs one of them calls it itself.
  OutputFolder& begin_training();
  void begin_results();
  OutputJob describe(const std::string& command) const;

  // Reads other rows for the same model, under `job`'s keys, and cuts their batches.
  std::vector<EvalSet> read_rows(const Job& job, const JobOptions& options);
  // Its results are announced, and kept for the output files.
  Outcome evaluate(const EvalSets& sets, const EvaluationOptions& options);
  // Its results are only returned.
  Evaluation run_quietly(const EvalSet& set, const Steering& steering, const Streamer& streamer = {});
  // Throws the Refusal that a streamer would meet.
  void require_streaming(const EvalSet& set) const;

  // The parts of `evaluate`, for a caller that acts between rounds. Pairs and prompts take one round, by the first.
  Outcome measure_with_recipe(const EvalSet& set);
  Measurement start_measuring(const EvalSet& set, const MeasurementOptions& options = {});
  void keep_evaluation(const EvalSets& sets, Outcome& outcome);
  void announce_evaluation(const Json& metrics);

  // For steps on conversations that the job did not name. Returns whether the saved generation settings change.
  bool learn_turn_end();

  // Tells the user's callback, on every rank.
  void notify(TrainerEvent::Kind kind, const Json& values = {});
  // A line from the user's own code.
  void log(const Json& values);
  // report.json so far; null until the weights are read.
  Json report() const;
  void write_results();
  // Not collective. Between training steps, it keeps report.html up to date.
  void refresh_page();

  World& world() const { return world_; }
  const Job& job() const { return job_; }
  const CheckedJob& checked() const { return checked_; }
  const UserFunctions& user() const { return user_; }
  const std::optional<RunIdentity>& identity() const { return identity_; }
  const std::optional<OutputFolder>& folder() const { return folder_; }
  bool shows_progress(bool by_default) const { return world_.is_root() && !disables_progress_.value_or(!by_default); }
  LoadedModel& model() { return *model_; }
  // The job must train.
  Recipe& recipe() { return *recipe_; }
  Moment moment() const;
  Notices& notices() { return notices_; }
  RunOutput& output() { return output_; }
  TrainingStatus& training() { return training_; }

 private:
  // Not before there is something to log, so that a job that is refused, or loaded again, leaves no empty run.
  void start_trackers();
  void reserve(const EvalSet& set);
  Outcome measure(const EvalSet& set, const EvaluationOptions& options);
  RowJournal* open_journal(const EvalSet& set, const EvaluationOptions& options);
  TrainerEvent event_of(TrainerEvent::Kind kind, const Json& values) const;

  World& world_;
  const Job& job_;
  UserFunctions user_;
  CheckedJob checked_;
  std::unique_ptr<LoadedModel> model_;
  std::unique_ptr<Recipe> recipe_;  // null unless the job trains
  RunOutput output_;
  Notices notices_;
  UnfinishedWork unfinished_;
  std::optional<bool> disables_progress_;
  std::optional<RunIdentity> identity_;  // on rank 0, if the job trains
  std::optional<OutputFolder> folder_;
  std::optional<std::filesystem::path> results_folder_;  // once the folder is taken over
  TrainingStatus training_;
};

}  // namespace partita
