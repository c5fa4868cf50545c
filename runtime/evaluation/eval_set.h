#pragma once

#include "runtime/data/loading.h"
#include "runtime/data/row_reader.h"
#include "runtime/engine/memory_plan.h"
#include "runtime/job/evaluation_settings.h"

namespace partita {

// Rows to evaluate or generate from, and what to do with them. It is the same on every rank.
struct EvalSet {
  EvaluationSettings settings;
  Dataset data;
  // Once size_batches has run. Generation has no fixed batches.
  std::vector<RowIndices> batches;
  BatchLimits limits;
  int64_t least_cache_slots = 0;
  std::string batch_notice;  // if memory has lowered the batch size that the job states

  bool empty() const { return data.examples.empty(); }
  const GenerationSettings* generation() const { return settings.generation ? &*settings.generation : nullptr; }
  // Sets the facts that it shows, unless it is empty.
  void add_to(JobFacts& facts) const;
};

// Sets that are evaluated in turn, and reported as one evaluation.
using EvalSets = std::vector<const EvalSet*>;

// Reads the set's rows, and settles its metrics and end tokens by them. `needs` has what depends on the model in
// `folder`. Rows that train are only returned, and the set gets just their facts. It may throw InputError.
StoredDataset read_rows(EvalSet& set, const Job& job, const ModelFolder& folder, const RowSource& source,
                        RowNeeds needs, bool model_trains, ReadingTeam* team = nullptr);

// What the set's batches need of an engine whose buffers hold `limits`, which must cover the set's own.
Capacity capacity_for(const EvalSet& set, const BatchLimits& limits, const MemoryPlanner& planner);

// Throws InputError if it is the logits that the set keeps which do not fit in the plan.
void require_room_for_logits(const EvalSet& set, const MemoryPlan& plan, const MemoryPlanner& planner);

}  // namespace partita
