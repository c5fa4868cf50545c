#include "runtime/job/evaluation_settings.h"

#include "core/random.h"
#include "model/families/registry.h"
#include "runtime/job/languages.h"

namespace partita {
namespace {

Settings stored_with_languages(const Job& job, const ModelFolder& folder) {
  const Settings stored = folder.generation_config(job.model);
  Json values = stored.values();
  values.update(Languages(job.data, folder.tokenizer.get()).generation_fields(job.generation, stored));
  return {std::move(values), stored.origin()};
}

}  // namespace

// The model's own temperature counts only where tokens are sampled at it. A greedy job often states 0.
float stated_temperature(const Job& job) {
  const double stated = job.generation.temperature.stated().value_or(1);
  return stated < GenerationKeys::kLeastDivisor ? 1 : static_cast<float>(stated);
}

GenerationSettings read_sampling_settings(const Job& job, const ModelFolder& folder, int64_t group) {
  refuse_other_cache(folder.config, folder.spec);
  return read_sampling_settings(job, stored_with_languages(job, folder), folder.spec, group);
}

EvaluationSettings read_evaluation_settings(const Job& job, const ModelFolder& folder, const EvaluationRequest& request,
                                            const TokenLoss& loss) {
  const EvaluationKeys& keys = job.evaluation;
  EvaluationSettings settings{
      .request = request,
      .batch_size = keys.per_device_eval_batch_size.stated(),
      .metric_prefix = request.metric_prefix.value_or(request.is_prediction ? "predict" : "eval"),
      .loss = loss,
      .measures_tokens = job.method.has_trls_defaults};
  settings.is_loss_only = !request.is_prediction && request.may_generate && keys.prediction_loss_only.value();
  if (request.is_prediction || (!settings.is_loss_only && request.may_generate && keys.predict_with_generate.value())) {
    refuse_other_cache(folder.config, folder.spec);
    settings.generation = read_generation_settings(job, stored_with_languages(job, folder), folder.spec);
    if (request.steps > 0) settings.generation->seed = random_bits(settings.generation->seed, request.steps);
  }
  if (request.wants_log_probabilities || keys.logprobs.value()) {
    settings.log_probability_temperature = stated_temperature(job);
    if (std::optional<GenerationSettings>& generation = settings.generation) {
      generation->log_probability_temperature =
          generation->rules.do_sample ? generation->rules.temperature : stated_temperature(job);
    }
  }
  if (request.scores_choices) settings.log_probability_temperature = 1;
  settings.keeps_logits = request.wants_logits && !settings.is_loss_only && !settings.generation;
  settings.batch_eval_metrics = request.wants_logits && keys.batch_eval_metrics.value();
  return settings;
}

}  // namespace partita
