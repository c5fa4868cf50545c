// Lets the parity tests see a job's training settings: settings_probe, one JSON request and reply to a line.
// A request holds a `job`, and may hold `ranks`, `steps`, `epoch_steps`, and `overflows`, a flag for each step.

#include <iostream>

#include "core/error.h"
#include "runtime/job/deepspeed_config.h"
#include "runtime/job/job.h"

namespace partita {
namespace {

Json rates(const LearningRate& rate, int64_t steps) {
  rate.check(steps);
  Json list = Json::array();
  for (int64_t updates = 0; updates < steps; ++updates) list.push_back(rate.at(updates, steps));
  return list;
}

// The scale after each step, until it is exhausted. Each step resumes from the state of the one before.
Json scales(const LossScaler::Settings& settings, const Json& overflows) {
  Json list = Json::array();
  std::string state = LossScaler(settings).state().dump();
  for (const Json& overflowed : overflows) {
    LossScaler scaler(settings);
    scaler.restore(Json::parse(state));
    scaler.update(overflowed.get<bool>());
    if (scaler.is_exhausted()) break;
    list.push_back(scaler.scale());
    state = scaler.state().dump();
  }
  return list;
}

Json due_steps(const Cadence& cadence, int64_t steps, int64_t epoch_steps) {
  Json list = Json::array();
  for (int64_t step = 1; step <= steps; ++step) {
    if (cadence.is_due(step, steps, step % epoch_steps == 0)) list.push_back(step);
  }
  return list;
}

Json answer(const Json& request) {
  const Job job({Settings(request.at("job"), "the job")});
  const EngineSettings engine = read_engine_settings(job, 512, request.value("ranks", 1));
  if (!engine.training) throw Error("there are no training settings");
  JobFacts facts{.command = JobFacts::Command::train, .opens_model = true};
  facts.add(engine);
  const TrainingSettings& training = *engine.training;
  const OptimizerSettings& optimizer = training.optimizer;
  const int64_t steps = request.value("steps", 1);
  const int64_t epoch_steps = request.value("epoch_steps", steps);
  return {{"stage", engine.sharding.stage},
          {"per_device_train_batch_size", training.micro_batch},
          {"gradient_accumulation_steps", training.accumulation},
          {"num_train_epochs", training.epochs},
          {"seed", training.seed},
          {"learning_rate", training.learning_rate.peak},
          {"adam_beta1", optimizer.beta1},
          {"adam_beta2", optimizer.beta2},
          {"adam_epsilon", optimizer.epsilon},
          {"weight_decay", optimizer.weight_decay},
          {"max_grad_norm", optimizer.max_gradient_norm},
          {"label_smoothing_factor", engine.loss.smoothing},
          {"rates", rates(training.learning_rate, steps)},
          {"scales", scales(training.loss_scale, request.value("overflows", Json::array()))},
          {"log", due_steps(training.logging, steps, epoch_steps)},
          {"evaluate", due_steps(training.evaluation, steps, epoch_steps)},
          {"save", due_steps(training.saving, steps, epoch_steps)},
          {"without_effect", job.without_effect(facts)},
          {"unused", engine.unused}};
}

Json answer_or_refusal(const Json& request) {
  try {
    return answer(request);
  } catch (const InputError& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace partita

int main() {  // NOLINT(bugprone-exception-escape)
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << partita::answer_or_refusal(partita::Json::parse(line)).dump() << '\n';
  }
}
