#pragma once

#include <optional>

#include "runtime/session/saving.h"

namespace partita {

// Trains a session's model. It drives the TrainingLoop, and acts on its events: it logs, evaluates on the same shards,
// saves, and tells the user's callback. All that is not const is collective.
class TrainingSession {
 public:
  // Says whether the job has been asked to stop. True on any one rank makes them all save and stop.
  using StopRequest = std::function<bool()>;

  // The session's job must train, and the session must outlive it.
  explicit TrainingSession(Session& session);
  ~TrainingSession() { session_.training().loop = nullptr; }
  TrainingSession(const TrainingSession&) = delete;
  TrainingSession& operator=(const TrainingSession&) = delete;

  // Takes the output folder over, and reads the weights. The methods that need that call it themselves.
  TrainingLoop& begin();
  // Trains to the last step, or until a callback stops it, and exports the model. Returns false if it was asked to stop
  // first; a checkpoint then holds the last step taken.
  bool train(bool evaluates_at_end, const StopRequest& must_stop = {});
  // One optimizer step on `rows`, or else on the training data's next. Returns it as a line of the log.
  Json step(const std::optional<RowSource>& rows, std::optional<double> learning_rate);
  // Returns the checkpoint once it is whole.
  std::filesystem::path save_checkpoint();
  // Waits for a checkpoint that is being written.
  void finish_saving();

  Json metrics() const;
  std::filesystem::path latest_checkpoint() const { return saver_->folder_of(loop_.value().steps()); }

 private:
  // These three return false if a stop was asked for.
  bool run_loop(const StopRequest& must_stop);
  bool conclude(bool evaluates, const StopRequest& must_stop);
  // `step` is the one whose weights the model holds.
  std::optional<Json> evaluate(int64_t step, const StopRequest& must_stop);
  // Moves a save on, and returns whether any rank must stop.
  bool poll(const StopRequest& must_stop);

  void show_step();
  void log_step();
  void save(bool weights_only);
  // Finds the best checkpoint. If it is gone, the user is told and the loop forgets it.
  void find_best();
  void keep_metrics();

  Session& session_;
  World& world_;
  const TrainingSettings& settings_;
  std::optional<TrainingLoop> loop_;
  std::unique_ptr<CheckpointSaver> saver_;

  std::optional<int64_t> saved_step_;
  bool saved_whole_ = false;  // with the optimizer's state
  std::optional<std::filesystem::path> best_folder_;
};

}  // namespace partita
