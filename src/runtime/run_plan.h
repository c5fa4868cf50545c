#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "comm/world.h"
#include "partition/layout.h"
#include "partition/planner.h"
#include "runtime/batching.h"
#include "runtime/dry_run.h"
#include "runtime/job/task.h"

namespace partita {

// Everything that is decided before a weight is read. Ranks differ only in the rows that their layouts own.
struct RunPlan {
  Layout layout;
  std::vector<Phase> phases;
  Schedule schedule;  // a segment for each phase
  std::vector<Batch> batches;
  BatchLimits limits;
  Plan gathers;
  std::vector<std::string> notices;
  BatchLimits training_limits;

  size_t segment_of(Phase phase) const { return std::find(phases.begin(), phases.end(), phase) - phases.begin(); }
  bool has(Phase phase) const { return segment_of(phase) < phases.size(); }
};

// `memory` is one rank's share, and must be the same on every rank. Its total decides the batch size, which
// changes rounding; what is free decides only how many weights stay gathered. Throws InputError if the task cannot fit.
RunPlan plan_run(const Task& task, const Placement& placement, const MemoryInfo& memory);

}  // namespace partita
