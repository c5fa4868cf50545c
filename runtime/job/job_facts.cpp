#include "runtime/job/job_facts.h"

#include "runtime/job/deepspeed_config.h"
#include "runtime/job/evaluation_settings.h"

namespace partita {

void JobFacts::add(const EngineSettings& engine) {
  runs_model = true;
  has_deepspeed_config = engine.has_config;
  if (!engine.training) return;
  const TrainingSettings& training = *engine.training;
  trains = true;
  shuffles = training.shuffles;
  config_has_optimizer = training.optimizer.is_named_by_config;
  config_has_scheduler = training.learning_rate.is_deepspeeds();
  schedule_has_options = training.learning_rate.has_options();
  evaluates_while_training = training.evaluation.kind != Cadence::Kind::never;
  evaluates_on_start = training.evaluates_on_start;
  tracks_best_model = training.best.has_value();
}

void JobFacts::add(const EvaluationSettings& evaluation) {
  const bool is_scored = !evaluation.request.is_prediction && evaluation.request.may_generate;
  evaluates = true;
  scores |= is_scored;
  may_generate |= is_scored && !evaluation.is_loss_only;
  wants_logits |= evaluation.request.wants_logits;
  gives_log_probabilities |= evaluation.log_probability_temperature.has_value();
  if (evaluation.generation) add(*evaluation.generation);
}

void JobFacts::add(const GenerationSettings& generation) {
  generates = true;
  samples |= generation.rules.do_sample;
  searches_beams |= generation.rules.strategy == Strategy::beam;
  weighs_contrast |= generation.weighs_contrast;
  starts_with_bos |= generation.starts_with_bos;
  generates_to_target_length |= generation.max_length.key.ends_with("target_length");
}

}  // namespace partita
