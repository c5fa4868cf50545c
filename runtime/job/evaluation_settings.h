#pragma once

#include <optional>
#include <string>

#include "runtime/job/generation_settings.h"
#include "runtime/job/metric_names.h"
#include "runtime/job/model_folder.h"
#include "runtime/job/token_loss.h"

namespace partita {

// How much of an evaluation's logits a rank holds in main memory at once.
enum class HeldLogits { one_row, one_round, all_rows, one_padded_array };

// What a command or a call asks of an evaluation, beside the job's keys.
struct EvaluationRequest {
  bool is_prediction = false;  // it generates whatever the keys say, and its rows need no targets
  bool may_generate = true;
  bool wants_logits = false;             // unless it generates
  bool wants_log_probabilities = false;  // whatever the keys say
  // The rows are answers to choose among. Those with one prompt compute it once, and the temperature is 1.
  bool scores_choices = false;
  HeldLogits held_logits = HeldLogits::one_row;
  std::optional<std::string> metric_prefix;
  int64_t steps = 0;  // that the model has taken, if they are to change its samples
};

struct EvaluationSettings {
  EvaluationRequest request;
  std::optional<int64_t> batch_size;  // if the job states it
  std::string metric_prefix = "eval";
  std::string set_name;  // among several validation sets; the prefix ends with it
  std::optional<GenerationSettings> generation;
  bool is_loss_only = false;
  bool keeps_logits = false;
  std::optional<float> log_probability_temperature;  // if the labels' log-probabilities are wanted
  bool batch_eval_metrics = false;
  TokenLoss loss;
  bool measures_tokens = false;  // it gives entropy and mean_token_accuracy
  MetricNames metrics;           // those that the rows allow, once they are read
};

// As that of generation_settings.h, for the model in `folder`.
GenerationSettings read_sampling_settings(const Job& job, const ModelFolder& folder, int64_t group);

// That of logprobs where no token is sampled.
float stated_temperature(const Job& job);

// It may throw InputError.
EvaluationSettings read_evaluation_settings(const Job& job, const ModelFolder& folder, const EvaluationRequest& request,
                                            const TokenLoss& loss);

}  // namespace partita
