#pragma once

#include <string>

#include "runtime/evaluator.h"

// The contents of an evaluation's output files.
namespace partita {

// predictions.jsonl, an object for each row; empty without generation.
Json list_predictions(const Task& task, const Evaluation& evaluation);

// metrics.json
Json compute_metrics(const Task& task, const Evaluation& evaluation, const Json& predictions);

// report.json. Collective: each count is the largest over the ranks.
Json compile_report(World& world, const Task& task, const Evaluator& evaluator, const Evaluation& evaluation);

}  // namespace partita
