#include "launcher/commands/bench/training_steps.h"

#include "runtime/data/row_order.h"

namespace partita {

std::vector<StepResult> take_training_steps(World& world, LoadedModel& model, const CheckedJob& checked,
                                            int64_t steps) {
  const std::unique_ptr<Recipe> recipe = checked.make_recipe(checked.recipe_parts(world, model));
  const TrainStep& train_step = model.train_step();
  RowOrder order(checked.training_data.examples.shapes(), checked.engine.training.value(), train_step.layout().ranks);
  DataPosition position;
  std::vector<StepResult> results;
  results.reserve(steps);
  for (int64_t step = 0; step < steps; ++step) {
    results.push_back(
        recipe->take_step(order, position, {step, steps, order.epochs_at(position), train_step.scheduled_rate(steps)}));
  }
  return results;
}

}  // namespace partita
