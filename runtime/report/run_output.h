#pragma once

#include <filesystem>
#include <optional>

#include "core/stopwatch.h"
#include "io/files.h"
#include "runtime/engine/engine.h"
#include "runtime/job/evaluation_settings.h"
#include "runtime/report/output_folder.h"
#include "runtime/report/tensorboard.h"
#include "runtime/report/trackers.h"
#include "runtime/report/training_log.h"

namespace partita {

// A run's results so far, and the content of their files. Only rank 0 keeps them.
class RunOutput {
 public:
  // Reads report_to and logging_dir, and may throw InputError.
  RunOutput(World& world, const Job& job);

  // Collective. Starts TensorBoard's events, if they are asked for.
  void start_events(const std::filesystem::path& folder);
  // The same for wandb and MLflow. `config` gives the run's keys.
  void start_trackers(const std::function<Json()>& config);
  // Lines wait until then. The log begins with `kept`.
  void start_log(const std::filesystem::path& path, const std::vector<Json>& kept);
  void log(const Json& line);

  // `work` is the part of report.json that tells how much was done.
  void keep_training(Json metrics, Json work);
  void keep_evaluation(const EvaluationSettings& settings, const Json& metrics, Json predictions, Json scores,
                       Json hardest_rows, Json work);

  Json metrics() const;
  // The test rows', or else the last evaluation's.
  const Json& predictions() const { return test_predictions_.is_null() ? evaluation_predictions_ : test_predictions_; }
  // Both are collective. The files are rank 0's, and metrics.json is the last.
  Json report(const Engine& engine, int64_t plans) const;
  FileContents files(const Engine& engine, int64_t plans, const Json& job) const;
  // Not collective. While training runs, rank 0 writes the page again if the log has grown and enough time has passed.
  void refresh_page(const OutputFolder& folder, const Engine& engine, int64_t plans, const std::string& progress);

 private:
  World& world_;
  std::string model_name_;
  bool writes_tensorboard_ = false;
  std::optional<std::filesystem::path> logging_dir_;
  std::optional<TrainingLog> log_;
  std::vector<Json> waiting_lines_;
  std::optional<TensorBoardLog> tensorboard_;
  std::vector<std::string> tracker_names_;
  std::optional<std::string> run_name_;
  std::unique_ptr<Trackers> trackers_;

  bool page_is_stale_ = false;
  Stopwatch since_page_;
  double page_interval_ = 0;  // seconds

  Json training_metrics_ = Json::object();
  Json evaluation_metrics_ = Json::object();
  Json work_ = Json::object();
  Json evaluation_predictions_;  // null if there are none, like the next three
  Json test_predictions_;
  Json scores_;
  Json hardest_rows_;
};

}  // namespace partita
