#pragma once

#include <string>

#include "runtime/evaluator.h"
#include "runtime/training/learner.h"

// The contents of a job's output files.
namespace partita {

// predictions.jsonl, an object for each row; empty without generation.
Json list_predictions(const Task& task, const Evaluation& evaluation);

// metrics.json
Json compute_metrics(const Task& task, const Evaluation& evaluation, const Json& predictions);

// Throws InputError if evaluation will not give the task's metric_for_best_model.
void check_best_metric(const Task& task);

// report.json. Collective: each count is the largest over the ranks.
Json compile_report(World& world, const Task& task, const Evaluator& evaluator, const Evaluation& evaluation);
Json compile_training_report(World& world, const Task& task, const Evaluator& evaluator, const TrainingTotals& totals);

}  // namespace partita
