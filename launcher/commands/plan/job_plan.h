#pragma once

#include "launcher/commands/plan/cluster.h"
#include "runtime/evaluation/batch_sizes.h"
#include "runtime/session/checked_job.h"

namespace partita {

// Sizes the job's batches, and plans it as a run on the cluster would. A job that does not fit gets a plan with a
// shortfall.
inline MemoryPlan plan_on_cluster(CheckedJob& checked, const Cluster& cluster) {
  const MemoryPlanner planner(*checked.weights.model, checked.engine, cluster.placement(), cluster.memory());
  const Capacity training = checked.training_capacity(cluster.ranks);
  EvalSet& set = checked.evaluation;
  if (!set.empty()) size_batches(set, planner, training);
  return planner.plan(covering(training, capacity_for(set, set.limits, planner)));
}

}  // namespace partita
