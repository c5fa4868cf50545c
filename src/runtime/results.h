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

// The two parts of report.json. The first is collective: each count is the largest over the ranks.
Json report_runtime(World& world, const Engine& engine);
Json report_work(const Task& task, const Evaluation& evaluation);
Json report_work(const Task& task, const TrainingTotals& totals);

}  // namespace partita
