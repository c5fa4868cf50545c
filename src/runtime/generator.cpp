#include "runtime/generator.h"

#include <algorithm>

#include "runtime/stopwatch.h"

namespace partita {

Generator::Generator(World& world, Engine& engine, GenerationSettings settings)
    : world_(world),
      engine_(engine),
      settings_(std::move(settings)),
      in_lockstep_(engine.communicates(Phase::step)),
      arena_(Arena::fitted(engine.device(), [this](Arena& arena) {
        const int64_t rows = engine_.plan().limits.rows;
        end_tokens_ = arena.take(DType::i32, std::ssize(settings_.end_tokens), 1);
        states_ = arena.take(DType::i32, rows, 1);
        history_ = arena.take(DType::i32, rows, settings_.max_new_tokens);
      })) {
  engine.device().write(end_tokens_, settings_.end_tokens);
}

std::vector<Generated> Generator::generate(const std::vector<int64_t>& rows_by_rank) {
  Device& device = engine_.device();
  const int64_t rows = rows_by_rank[world_.placement().rank];
  const StepInputs inputs = engine_.workspace()->step.first_rows(rows);
  device.write(inputs.tokens, TokenIds(rows, settings_.start_token));
  device.write(inputs.lengths, TokenIds(rows, 1));
  device.write(states_, std::vector(rows, RowState::running));

  for (bool running = in_lockstep_ || rows > 0; running;) {
    step(rows_by_rank);
    running = any_is_running(rows);
    if (in_lockstep_) running = world_.maximum(running ? 1 : 0) == 1;
  }

  const auto states = device.read<RowState>(states_.slice_rows(0, rows));
  const auto lengths = device.read<int32_t>(inputs.lengths);
  const auto history = device.read<int32_t>(history_.slice_rows(0, rows));
  std::vector<Generated> results;
  for (int64_t row = 0; row < rows; ++row) {
    const auto first = history.begin() + row * history_.cols;
    results.push_back({TokenIds(first, first + lengths[row]), states[row]});
  }
  return results;
}

void Generator::step(const std::vector<int64_t>& rows_by_rank) {
  const int64_t rows = rows_by_rank[world_.placement().rank];
  const auto work = [&](const Pass& pass) {
    const StepInputs inputs = pass.workspace->step.first_rows(rows);
    pass.kernels.pick_greedy({.logits = engine_.model().step(pass, rows),
                              .end_tokens = end_tokens_,
                              .min_new_tokens = static_cast<int>(settings_.min_new_tokens),
                              .states = states_.slice_rows(0, rows),
                              .inputs = inputs.tokens,
                              .lengths = inputs.lengths,
                              .history = history_.slice_rows(0, rows)});
  };
  if (!engine_.device().supports_graphs()) {
    engine_.run(Phase::step, work);
    return;
  }
  // NCCL needs the ranks to capture together and to replay graphs of one capture, so in lockstep a change in any
  // rank's rows makes a new graph on all of them.
  const std::vector<int64_t> key = in_lockstep_ ? rows_by_rank : std::vector{rows};
  auto graph = graphs_.find(key);
  if (graph == graphs_.end()) {
    engine_.device().compute().synchronize();
    const Stopwatch stopwatch;
    graph = graphs_.emplace(key, engine_.capture(Phase::step, work)).first;
    capture_seconds_ += stopwatch.seconds();
  }
  engine_.replay(graph->second);
}

bool Generator::any_is_running(int64_t rows) {
  const auto states = engine_.device().read<RowState>(states_.slice_rows(0, rows));
  return std::find(states.begin(), states.end(), RowState::running) != states.end();
}

}  // namespace partita
