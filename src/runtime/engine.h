#pragma once

#include <functional>

#include "partition/executor.h"
#include "runtime/backend.h"
#include "runtime/run_plan.h"
#include "runtime/stopwatch.h"

namespace partita {

// One rank's part of a loaded model: where the model's code and the partitioned weights meet.
class Engine {
 public:
  using Work = std::function<void(const Pass&)>;

  // Reads this rank's shards and starts the first gathers. The arguments must outlive it.
  Engine(Backend& backend, const Task& task, const RunPlan& plan);
  ~Engine() { executor_.drain(); }

  // Every rank makes the same calls, except for a decode step whose weights are resident.
  void run(Phase phase, const Work& work) { executor_.run(plan_.segment_of(phase), with_weights(work)); }
  Executor::Captured capture(Phase phase, const Work& work) {
    return executor_.capture(plan_.segment_of(phase), with_weights(work));
  }
  void replay(const Executor::Captured& captured) { executor_.replay(captured); }
  void change_weights(const std::function<void()>& change) { executor_.change_weights(change); }
  // The most rows that any rank has in the next decode steps.
  void set_step_rows(int64_t rows) { executor_.set_step_rows(rows); }

  const Model& model() const { return model_; }
  const RunPlan& plan() const { return plan_; }
  const Executor& executor() const { return executor_; }
  const ShardStore& store() const { return store_; }
  Device& device() const { return *backend_.device; }
  double load_seconds() const { return load_seconds_; }
  Workspace& workspace() { return workspace_; }

 private:
  Executor::Pass with_weights(const Work& work);

  Backend& backend_;
  const Model& model_;
  const RunPlan& plan_;
  Workspace workspace_;
  Stopwatch loading_;
  ShardStore store_;
  double load_seconds_ = loading_.seconds();
  Executor executor_;
};

// Collective: plans for the smallest share of memory that any rank has, and gives `backend` the disks that it needs.
RunPlan agree_on_plan(World& world, Backend& backend, const Task& task);

}  // namespace partita
