#include "runtime/job/evaluation_settings.h"

#include "model/families/registry.h"

namespace partita {

EvaluationSettings read_evaluation_settings(const LayeredSettings& job, const ModelFolder& folder,
                                            const EvaluationRequest& request, double label_smoothing) {
  EvaluationSettings settings{
      .request = request,
      .batch_size = job["per_device_eval_batch_size"].integer(1, kLargestBatch),
      .metric_prefix = request.metric_prefix.value_or(request.is_prediction ? "predict" : "eval"),
      .label_smoothing = label_smoothing};
  const bool is_loss_only =
      !request.is_prediction && request.may_generate && job["prediction_loss_only"].flag().value_or(false);
  if (request.is_prediction ||
      (!is_loss_only && request.may_generate && job["predict_with_generate"].flag().value_or(false))) {
    refuse_other_cache(folder.config, folder.spec);
    settings.generation = read_generation_settings(job, folder.generation_config(job), folder.spec);
  }
  settings.keeps_logits = request.wants_logits && !is_loss_only && !settings.generation;
  settings.batch_eval_metrics = request.wants_logits && job["batch_eval_metrics"].flag().value_or(false);
  return settings;
}

}  // namespace partita
