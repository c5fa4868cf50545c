#pragma once

#include "runtime/evaluation/eval_set.h"

namespace partita {

// Sets how many of the set's rows and tokens a rank works on at once: as many as still gain speed, within the job's
// batch size, and halved until they fit beside `training`. It never changes a result.
void size_batches(EvalSet& set, const MemoryPlanner& planner, const Capacity& training);

}  // namespace partita
