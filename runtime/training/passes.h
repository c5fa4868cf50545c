#pragma once

#include <functional>

#include "runtime/engine/engine.h"
#include "runtime/training/objective.h"

// From a step's rows to the engine's passes, and back. `places` are among `rows`, which are indices of `examples`.
namespace partita {

MicroBatch micro_batch_of(const std::vector<Example>& examples, const RowIndices& rows, const RowIndices& places);
// They point into `scores`, which are those of that micro-batch.
std::vector<ScoredRow> scored_rows(const std::vector<Example>& examples, const RowIndices& rows,
                                   const RowIndices& places, std::span<const LabelScore> scores);

// Collective. Forward alone, without dropout, in passes within `limits`. Returns the objective's loss on every rank.
// `poll` runs between passes, and may be empty.
double evaluate_objective(World& world, Engine& engine, const std::vector<Example>& examples, const RowIndices& rows,
                          const BatchLimits& limits, Objective& objective, const std::function<void()>& poll);

// Collective, like that. Each row's log-probabilities under the reference, on every rank.
std::vector<std::vector<float>> score_with_reference(World& world, Engine& engine, const std::vector<Example>& examples,
                                                     const RowIndices& rows, const BatchLimits& limits,
                                                     float temperature, const std::function<void()>& poll);

}  // namespace partita
