#pragma once

#include "runtime/evaluation/metrics.h"
#include "runtime/training/train_step.h"

// The contents of report.json.
namespace partita {

// Collective: each count is the largest over the ranks. `plans` is how many memory plans the model has had made.
Json report_runtime(World& world, const Engine& engine, int64_t plans);
// The size of a training pass, and what it computes again or offloads.
Json describe_tape(const MemoryPlan& plan);

// How much was done.
Json report_work(const EvalSet& set, const Evaluation& evaluation);
Json report_work(const DataFacts& training_data, const TrainStep& step);
// Joins the work of two sets of one evaluation.
void add_work(Json& work, const Json& more);

}  // namespace partita
