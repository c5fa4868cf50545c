#include "runtime/engine.h"

#include "core/host_device.h"

namespace partita {

Engine::Engine(Backend& backend, const Task& task, const RunPlan& plan)
    : backend_(backend),
      model_(*task.model),
      plan_(plan),
      workspace_(*backend.device, model_.spec(), plan.layout.dtype, plan.limits),
      store_(*backend.device, plan.layout, *task.weights, backend.disks.weights.get()),
      executor_(*backend.device, *backend.kernels, backend.collectives.get(), store_, plan.schedule, plan.gathers,
                backend.training_kernels.get(), plan.limits.step_rows()) {}

Executor::Pass Engine::with_weights(const Work& work) {
  return [this, &work](ParameterSource& weights) { work({weights, *backend_.kernels, workspace_}); };
}

RunPlan agree_on_plan(World& world, Backend& backend, const Task& task) {
  const auto least_share = [&](const MemoryInfo& mine, int sharers) {
    return MemoryInfo{world.minimum(mine.total / sharers), world.minimum(mine.free / sharers)};
  };
  RankMemory memory{least_share(backend.device->memory(), backend.sharers)};
  if (backend.device->kind() != "cpu") memory.host = least_share(main_memory(), world.placement().local_size);

  std::optional<RunPlan> plan;
  check_together(world, [&] {
    if (task.engine.dtype == DType::bf16 && !backend.device->computes_in_bf16()) {
      throw InputError("{} cannot compute in bf16; use fp16, or neither for fp32", backend.device->name());
    }
    const Footprint& bytes = plan.emplace(plan_run(task, world.placement(), memory)).footprint;
    const OffloadSettings& offload = task.engine.offload;
    const auto open = [&](const OffloadTarget& target, const TierBytes& part) {
      return part.disk > 0 ? open_swap_file(target.nvme_path, part.disk, offload.disk_queue()) : nullptr;
    };
    backend.disks = {open(offload.parameters, bytes.weights), open(offload.optimizer, bytes.gradients),
                     open(offload.optimizer, bytes.optimizer)};
  });
  return std::move(plan).value();
}

}  // namespace partita
