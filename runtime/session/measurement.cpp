#include "runtime/session/measurement.h"

#include "runtime/evaluation/arrays.h"
#include "runtime/report/run_report.h"
#include "runtime/session/same_job.h"

namespace partita {

void Outcome::append(Outcome next) {
  if (metrics.is_null()) {
    *this = std::move(next);
    return;
  }
  metrics.update(next.metrics);
  for (Json& row : next.predictions) predictions.push_back(std::move(row));
  for (Json& row : next.scores) scores.push_back(std::move(row));
  for (Json& row : next.hardest_rows) hardest_rows.push_back(std::move(row));
  add_work(work, next.work);
}

Measurement::Measurement(World& world, LoadedModel& model, const ModelFolder& folder, const EvalSet& set,
                         const UserFunctions& user, const MeasurementOptions& options)
    : world_(world),
      folder_(folder),
      set_(set),
      user_(user),
      use_(model.backend()),
      callbacks_{{options.steering, user.poll}, user.preprocess_logits},
      wants_arrays_(options.wants_arrays),
      has_user_metrics_(user.compute_metrics && set.data.has_loss &&
                        (set.settings.generation || set.settings.keeps_logits)),
      scores_each_round_(has_user_metrics_ && set.settings.batch_eval_metrics && set.settings.keeps_logits &&
                         !wants_arrays_),
      evaluator_(model.start_evaluation(set, options.journal)) {}

int64_t Measurement::run_round() {
  evaluator_->run_round(callbacks_);
  if (scores_each_round_) compute_user_metrics(evaluator_->take_round());
  return evaluator_->rows_done();
}

Outcome Measurement::finish() && {
  Evaluation evaluation = evaluator_->finish();
  evaluator_.reset();  // compute_metrics may use the model
  Outcome outcome{.metrics = Json::object(), .work = report_work(set_, evaluation)};
  if (world_.is_root()) {
    outcome.predictions = list_predictions(set_, folder_, evaluation);
    outcome.scores = list_scores(set_, evaluation);
    outcome.hardest_rows = list_hardest_rows(set_, folder_, evaluation);
    outcome.metrics = compute_metrics(set_, folder_, evaluation, outcome.predictions);
  }
  const bool scores_at_once = has_user_metrics_ && !scores_each_round_;
  if (scores_at_once || wants_arrays_) outcome.arrays = lay_out(set_, folder_.spec, evaluation);
  if (scores_at_once) {
    if (set_.settings.batch_eval_metrics) outcome.arrays.compute_result = true;
    compute_user_metrics(outcome.arrays);
  }
  outcome.metrics.update(user_metrics_);
  outcome.metrics = world_.broadcast(std::move(outcome.metrics));
  return outcome;
}

void Measurement::compute_user_metrics(const EvalPrediction& arrays) {
  const Json own = user_.compute_metrics(arrays);
  require_no_call(world_);
  if (arrays.compute_result == false) return;
  if (!own.is_object()) throw Error("compute_metrics must return names with their values, not {}", quote(own));
  const std::string prefix = set_.settings.metric_prefix + "_";
  for (const auto& item : own.items()) {
    user_metrics_[(item.key().starts_with(prefix) ? "" : prefix) + item.key()] = item.value();
  }
}

}  // namespace partita
