#include "runtime/engine.h"

#include "core/host_limits.h"

namespace partita {
namespace {

bool needs_same_executor(const RunPlan& one, const RunPlan& other) {
  const auto in_place_rows = [](const RunPlan& plan) {
    return plan.decoding.strategy == DecodeStrategy::in_place ? plan.limits.step_rows() : 0;
  };
  return one.phases == other.phases && one.gathers.gathers_like(other.gathers) &&
         in_place_rows(one) == in_place_rows(other);
}

RankMemory least_share_of_memory(World& world, const Backend& backend) {
  const auto least_share = [&](const MemoryInfo& mine, int sharers) {
    return MemoryInfo{world.minimum(mine.total / sharers), world.minimum(mine.free / sharers)};
  };
  RankMemory memory{least_share(backend.device->memory(), backend.sharers)};
  if (backend.device->kind() != "cpu") memory.host = least_share(main_memory(), world.placement().local_size);
  return memory;
}

Disks open_disks(const OffloadSettings& offload, const Footprint& bytes) {
  const auto open = [&](const OffloadTarget& target, const TierBytes& part) {
    return part.disk > 0 ? open_swap_file(target.nvme_path, part.disk, offload.disk_queue()) : nullptr;
  };
  return {open(offload.parameters, bytes.weights), open(offload.optimizer, bytes.gradients),
          open(offload.optimizer, bytes.optimizer)};
}

}  // namespace

Engine::Engine(Backend& backend, const Task& task, const RunPlan& plan)
    : backend_(backend),
      model_(*task.model),
      layout_(plan.layout),
      plan_(plan),
      workspace_(make_workspace()),
      store_(*backend.device, layout_, *task.weights, backend.disks.value().weights.get()),
      timeline_(*backend.device),
      executor_(make_executor()) {}

std::unique_ptr<Workspace> Engine::make_workspace() const {
  return std::make_unique<Workspace>(device(), model_.spec(), layout_.dtype, plan_.limits);
}

std::unique_ptr<Executor> Engine::make_executor() {
  return std::make_unique<Executor>(device(), kernels(), backend_.collectives.get(), store_, plan_.schedule,
                                    plan_.gathers, backend_.training_kernels.get(), plan_.limits.step_rows(),
                                    &timeline_);
}

void Engine::follow(const RunPlan& plan) {
  if (executor_) executor_->drain();
  const bool keeps_executor = executor_ && needs_same_executor(plan_, plan);
  plan_ = plan;
  // Memory is freed before more is taken.
  workspace_.reset();
  if (!keeps_executor) {
    earlier_counts_ = counts();
    executor_.reset();
    timeline_.pause();
    executor_ = make_executor();
  }
  workspace_ = make_workspace();
}

void Engine::run(Phase phase, const Work& work) {
  const size_t segment = plan_.segment_of(phase);
  timeline_.begin_pass(pass_name(segment));
  executor_->run(segment, with_weights(work));
  timeline_.end(Timeline::Lane::passes);
}

Executor::Captured Engine::capture(Phase phase, const Work& work) {
  timeline_.pause();
  return executor_->capture(plan_.segment_of(phase), with_weights(work));
}

void Engine::replay(const Executor::Captured& captured) {
  timeline_.begin_pass(pass_name(captured.segment));
  executor_->replay(captured);
  timeline_.end(Timeline::Lane::passes);
}

void Engine::change_weights(const std::function<void()>& change) {
  executor_->change_weights([&] {
    timeline_.begin(Timeline::Lane::compute, "update");
    change();
    timeline_.end(Timeline::Lane::compute);
  });
}

// A mode's trace depends on the model alone, so every executor holds the one recording.
EngineCounts Engine::counts() const {
  EngineCounts all = earlier_counts_;
  if (!executor_) return all;
  all.gathers += executor_->counts();
  all.peak_live_bytes = std::max(all.peak_live_bytes, executor_->peak_live_bytes());
  for (const auto& [mode, counts] : executor_->traces()) {
    TraceCounts& sum = all.traces[mode];
    sum = {counts.recorded, sum.replayed + counts.replayed, sum.invalidations + counts.invalidations};
  }
  return all;
}

Executor::Pass Engine::with_weights(const Work& work) {
  return [this, &work](ParameterSource& weights) { work({weights, kernels(), *workspace_}); };
}

std::string Engine::pass_name(size_t segment) const {
  return fmt::format("{}: {}", name_of(plan_.schedule[segment].mode), name_of(plan_.phases[segment]));
}

RunPlan agree_on_plan(World& world, Backend& backend, const Task& task) {
  const RankMemory memory = backend.memory ? *backend.memory : least_share_of_memory(world, backend);
  std::optional<RunPlan> plan;
  check_together(world, [&] {
    if (task.engine.dtype == DType::bf16 && !backend.device->computes_in_bf16()) {
      throw InputError("{} cannot compute in bf16; use fp16, or neither for fp32", backend.device->name());
    }
    plan = plan_run(task, world.placement(), memory);
    if (!backend.disks) backend.disks = open_disks(task.engine.offload, plan->footprint);
  });
  backend.memory = memory;
  return std::move(plan).value();
}

}  // namespace partita
