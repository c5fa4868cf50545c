#pragma once

#include "launcher/commands/plan/cluster.h"
#include "runtime/session/checked_job.h"

namespace partita {

// Of one rank, once the pinned units are in place.
struct SimulatedStep {
  double seconds = 0;
  double compute_seconds = 0;  // the rest is waiting
  int64_t tokens = 0;          // counted as for tokens_per_second
  int64_t gathered_bytes = 0;  // from other ranks or from offload
  int64_t reduced_bytes = 0;
  int64_t exchanged_bytes = 0;
  int64_t disk_bytes = 0;
};

struct Simulation {
  std::optional<SimulatedStep> training;    // an optimizer step
  std::optional<SimulatedStep> evaluation;  // the longest batch; with generation, the first few batches' worth of rows
  std::optional<SimulatedStep> decoding;    // the mean of their decode steps
};

// Runs the model's code, the executor and the optimizer on a virtual clock. No weight is read.
Simulation simulate(const CheckedJob& checked, const MemoryPlan& plan, const Cluster& cluster);

}  // namespace partita
