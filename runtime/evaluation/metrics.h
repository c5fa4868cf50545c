#pragma once

#include "runtime/evaluation/eval_set.h"
#include "runtime/evaluation/evaluation.h"

// An evaluation's results as its user sees them.
namespace partita {

struct TokenCounts {
  int64_t source = 0;
  int64_t label = 0;
  int64_t generated = 0;
};

TokenCounts count_tokens(const EvalSet& set, const Evaluation& evaluation);

// predictions.jsonl, an object for each row; empty without generation.
Json list_predictions(const EvalSet& set, const ModelFolder& folder, const Evaluation& evaluation);

// scores.jsonl, an object for each row; null unless the labels' log-probabilities are wanted.
Json list_scores(const EvalSet& set, const Evaluation& evaluation);

// For the report: the few rows with the highest loss for a label, highest first, with their texts. Null without a loss.
Json list_hardest_rows(const EvalSet& set, const ModelFolder& folder, const Evaluation& evaluation);

// metrics.json
Json compute_metrics(const EvalSet& set, const ModelFolder& folder, const Evaluation& evaluation,
                     const Json& predictions);

// Throws InputError if evaluating the sets will not give `metric`, which is metric_for_best_model.
void check_best_metric(const EvalSets& sets, const ModelFolder& folder, const std::string& metric);

}  // namespace partita
