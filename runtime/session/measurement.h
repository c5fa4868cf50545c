#pragma once

#include "runtime/session/loaded_model.h"

namespace partita {

// A user's own code. Any of it may be empty.
struct UserFunctions {
  ComputeMetrics compute_metrics;
  PreprocessLogits preprocess_logits;
  TrainerCallback callback;
  std::function<void()> poll;  // between tokens, batches and steps; it may throw
};

struct MeasurementOptions {
  Steering steering;
  bool wants_arrays = false;
  RowJournal* journal = nullptr;
};

struct Outcome {  // NOLINT(bugprone-exception-escape): destroying a JSON value may allocate
  Json metrics;
  EvalPrediction arrays;  // if they were wanted
  Json predictions;       // on rank 0, like the next two
  Json scores;
  Json hardest_rows;
  Json work;  // for report.json

  // Adds the results of an evaluation's next set.
  void append(Outcome next);
};

// One evaluation on its way to metrics: the built-in ones, and those of the user's compute_metrics. Its caller runs it
// a round at a time. All that is not const is collective.
class Measurement {
 public:
  // The references must outlive it.
  Measurement(World& world, LoadedModel& model, const ModelFolder& folder, const EvalSet& set,
              const UserFunctions& user, const MeasurementOptions& options);

  bool is_done() const { return evaluator_->is_done(); }
  // Returns how many rows are done.
  int64_t run_round();
  Outcome finish() &&;

 private:
  void compute_user_metrics(const EvalPrediction& arrays);

  World& world_;
  const ModelFolder& folder_;
  const EvalSet& set_;
  const UserFunctions& user_;
  BackendUse use_;
  EvaluationCallbacks callbacks_;
  bool wants_arrays_;
  bool has_user_metrics_;
  bool scores_each_round_;  // batch_eval_metrics
  Json user_metrics_ = Json::object();
  std::shared_ptr<Evaluator> evaluator_;
};

}  // namespace partita
