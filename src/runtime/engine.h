#pragma once

#include <functional>

#include "partition/executor.h"
#include "runtime/backend.h"
#include "runtime/run_plan.h"

namespace partita {

// One rank's part of a loaded model: where the model's code and the partitioned weights meet.
class Engine {
 public:
  using Work = std::function<void(const Pass&)>;

  // Reads this rank's shards and starts the first gathers. The arguments must outlive it.
  Engine(Backend& backend, const Task& task, const RunPlan& plan);
  ~Engine() { executor_.drain(); }

  // If a phase communicates, every rank makes the same calls for it.
  void run(Phase phase, const Work& work) { executor_.run(plan_.segment_of(phase), with_weights(work)); }
  Executor::Captured capture(Phase phase, const Work& work) {
    return executor_.capture(plan_.segment_of(phase), with_weights(work));
  }
  void replay(const Executor::Captured& captured) { executor_.replay(captured); }
  void change_weights(const std::function<void()>& change) { executor_.change_weights(change); }
  bool communicates(Phase phase) const { return plan_.gathers.segments[plan_.segment_of(phase)].communicates(); }

  const Model& model() const { return model_; }
  const RunPlan& plan() const { return plan_; }
  const Executor& executor() const { return executor_; }
  const ShardStore& store() const { return store_; }
  Device& device() const { return *backend_.device; }
  Workspace& workspace() { return workspace_; }

 private:
  Executor::Pass with_weights(const Work& work);

  Backend& backend_;
  const Model& model_;
  const RunPlan& plan_;
  Workspace workspace_;
  ShardStore store_;
  Executor executor_;
};

// Collective: plans for the smallest share of memory that any rank has.
RunPlan agree_on_plan(World& world, const Backend& backend, const Task& task);

}  // namespace partita
