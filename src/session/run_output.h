#pragma once

#include <filesystem>
#include <optional>

#include "report/tensorboard.h"
#include "report/training_log.h"
#include "runtime/engine.h"

namespace partita {

// A run's results so far, and the files of output_dir that hold them. Only rank 0 keeps and writes them.
class RunOutput {
 public:
  // Reads report_to and logging_dir, and may throw InputError.
  RunOutput(World& world, const LayeredSettings& job);

  // Without a folder, no file is written.
  const std::optional<std::filesystem::path>& folder() const { return folder_; }
  // Collective.
  void open(const std::filesystem::path& folder);
  // Lines wait until then. See TrainingLog for `kept_step`.
  void start_log(std::optional<int64_t> kept_step);
  void log(const Json& line);

  // `work` is the part of report.json that tells how much was done.
  void keep_training(Json metrics, Json work);
  void keep_evaluation(const Task& task, const Json& metrics, Json predictions, Json work);

  Json metrics() const;
  // The test rows', or else the last evaluation's.
  const Json& predictions() const { return test_predictions_.is_null() ? evaluation_predictions_ : test_predictions_; }
  // Both are collective. metrics.json is written last.
  Json report(const Engine& engine) const;
  void write(const Engine& engine) const;

 private:
  World& world_;
  std::string model_name_;
  bool writes_tensorboard_ = false;
  std::optional<std::filesystem::path> logging_dir_;
  std::optional<std::filesystem::path> folder_;
  std::optional<TrainingLog> log_;
  std::vector<Json> waiting_lines_;
  std::optional<TensorBoardLog> tensorboard_;

  Json training_metrics_ = Json::object();
  Json evaluation_metrics_ = Json::object();
  Json work_ = Json::object();
  Json evaluation_predictions_;  // null if there are none, like the next
  Json test_predictions_;
};

}  // namespace partita
