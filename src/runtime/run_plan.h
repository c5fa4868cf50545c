#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "comm/world.h"
#include "partition/decode_choice.h"
#include "partition/layout.h"
#include "partition/planner.h"
#include "runtime/batching.h"
#include "runtime/dry_run.h"
#include "runtime/footprint.h"
#include "runtime/job/task.h"

namespace partita {

struct Decoding {
  DecodeStrategy strategy = DecodeStrategy::resident;
  std::string reason;  // empty if the task does not generate
};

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
  Decoding decoding;
  Footprint footprint;
  std::optional<std::string> misfit;  // why memory cannot hold it

  size_t segment_of(Phase phase) const { return std::find(phases.begin(), phases.end(), phase) - phases.begin(); }
  bool has(Phase phase) const { return segment_of(phase) < phases.size(); }
};

// `memory` must be the same on every rank. Its total decides the batch size and whether to decode in place, which
// change rounding; what is free decides only how many weights stay gathered. A task that cannot fit gets its smallest
// plan.
RunPlan draft_run(const Task& task, const Placement& placement, const RankMemory& memory);
// The same, but such a task is an InputError.
RunPlan plan_run(const Task& task, const Placement& placement, const RankMemory& memory);

// The main memory that a rank has left beside its plan and the reserve.
int64_t spare_host_bytes(const RunPlan& run, const RankMemory& memory);

}  // namespace partita
