#pragma once

#include "launcher/commands/plan/cluster.h"
#include "runtime/engine/group_choice.h"
#include "runtime/evaluation/batch_sizes.h"
#include "runtime/session/checked_job.h"

namespace partita {

// Sizes the job's batches, and plans it as a run on the cluster would. A job that does not fit gets a plan with a
// shortfall.
inline MemoryPlan plan_on_cluster(CheckedJob& checked, const Cluster& cluster) {
  const Model& model = *checked.weights.model;
  const Capacity training = checked.training_capacity(cluster.ranks);
  const int groups = choose_groups(model, checked.engine, cluster.placement(), cluster.memory(), training);
  const MemoryPlanner planner(model, checked.engine, cluster.placement(), cluster.memory(groups), groups);
  Capacity all = training;
  for (EvalSet* set : checked.sets_to_size()) {
    size_batches(*set, planner, training);
    all = covering(all, capacity_for(*set, covering(all.inference, set->limits), planner));
  }
  return planner.plan(all);
}

}  // namespace partita
