#pragma once

#include <functional>
#include <optional>

#include "core/timeline.h"
#include "partition/executor.h"
#include "runtime/backend.h"
#include "runtime/run_plan.h"
#include "runtime/stopwatch.h"

namespace partita {

// Since the weights were loaded.
struct EngineCounts {
  GatherCounts gathers;
  std::map<Mode, TraceCounts> traces;
  int64_t peak_live_bytes = 0;
};

struct DecodeCounts {
  int64_t rows = 0;  // summed over this rank's steps, with their padding
  int64_t graphs = 0;
  double capture_seconds = 0;
};

// One rank's part of a loaded model: where the model's code and the partitioned weights meet.
class Engine {
 public:
  using Work = std::function<void(const Pass&)>;

  // Reads this rank's shards and starts the first gathers. The backend and the task's model must outlive it.
  Engine(Backend& backend, const Task& task, const RunPlan& plan);
  ~Engine() {
    if (executor_) executor_->drain();
  }

  // Collective. Takes up another plan for the same layout. The workspace is a new one, so nothing captured may outlive
  // this call. Gathered weights stay if the plans gather alike. If it throws, only another call of it may follow.
  void follow(const RunPlan& plan);

  // Every rank makes the same calls, except for a decode step whose weights are resident.
  void run(Phase phase, const Work& work);
  Executor::Captured capture(Phase phase, const Work& work);
  void replay(const Executor::Captured& captured);
  // Whether the phase's next run would be timed unit by unit, which a graph does not allow.
  bool times_next(Phase phase) const { return timeline_.times_next(pass_name(plan_.segment_of(phase))); }
  void change_weights(const std::function<void()>& change);
  // The most rows that any rank has in the next decode steps.
  void set_step_rows(int64_t rows) { executor_->set_step_rows(rows); }

  const Model& model() const { return model_; }
  const RunPlan& plan() const { return plan_; }
  const ShardStore& store() const { return store_; }
  Device& device() const { return *backend_.device; }
  Kernels& kernels() const { return *backend_.kernels; }
  Workspace& workspace() { return *workspace_; }

  double load_seconds() const { return load_seconds_; }
  EngineCounts counts() const;
  DecodeCounts& decode_counts() { return decode_counts_; }
  const DecodeCounts& decode_counts() const { return decode_counts_; }
  const Timeline& timeline() const { return timeline_; }

 private:
  std::unique_ptr<Workspace> make_workspace() const;
  std::unique_ptr<Executor> make_executor();
  Executor::Pass with_weights(const Work& work);
  std::string pass_name(size_t segment) const;

  Backend& backend_;
  const Model& model_;
  const Layout layout_;
  RunPlan plan_;
  std::unique_ptr<Workspace> workspace_;
  Stopwatch loading_;
  ShardStore store_;
  double load_seconds_ = loading_.seconds();
  Timeline timeline_;
  std::unique_ptr<Executor> executor_;
  EngineCounts earlier_counts_;  // of executors that were replaced
  DecodeCounts decode_counts_;
};

// Collective: plans for the smallest share of memory that any rank had before the first plan, which also gives
// `backend` the disks that it needs.
RunPlan agree_on_plan(World& world, Backend& backend, const Task& task);

}  // namespace partita
