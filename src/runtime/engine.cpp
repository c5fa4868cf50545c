#include "runtime/engine.h"

namespace partita {

Engine::Engine(Backend& backend, const Task& task, const RunPlan& plan)
    : backend_(backend),
      model_(*task.model),
      plan_(plan),
      workspace_(*backend.device, model_.spec(), plan.layout.dtype, plan.limits),
      store_(*backend.device, plan.layout, *task.weights),
      executor_(*backend.device, *backend.kernels, backend.collectives.get(), store_, plan.schedule, plan.gathers,
                backend.training_kernels.get()) {}

Executor::Pass Engine::with_weights(const Work& work) {
  return [this, &work](ParameterSource& weights) { work({weights, *backend_.kernels, workspace_}); };
}

RunPlan agree_on_plan(World& world, const Backend& backend, const Task& task) {
  const MemoryInfo mine = backend.device->memory();
  const MemoryInfo least{world.minimum(mine.total / backend.sharers), world.minimum(mine.free / backend.sharers)};
  std::optional<RunPlan> plan;
  check_together(world, [&] { plan = plan_run(task, world.placement(), least); });
  return *std::move(plan);
}

}  // namespace partita
