#include "runtime/generator.h"

#include <algorithm>

#include "runtime/stopwatch.h"

namespace partita {

Generator::Generator(World& world, Engine& engine, const Task& task)
    : world_(world),
      engine_(engine),
      max_time_(task.generation->max_time),
      in_lockstep_(engine.plan().decoding.strategy != DecodeStrategy::resident),
      search_(engine.device(), task, engine.workspace()) {}

std::vector<std::vector<Generated>> Generator::generate(std::span<const Example* const> batch,
                                                        const std::vector<int64_t>& sizes_by_rank) {
  const Stopwatch stopwatch;
  search_.start(batch);
  engine_.set_step_rows(std::ranges::max(sizes_by_rank) * engine_.plan().limits.width);
  for (bool running = in_lockstep_ || !batch.empty(); running;) {
    if (max_time_ && stopwatch.seconds() >= *max_time_) search_.run_out_of_time();
    step(sizes_by_rank);
    running = search_.is_running();
    if (in_lockstep_) running = world_.maximum(running ? 1 : 0) == 1;
  }
  return search_.results();
}

void Generator::step(const std::vector<int64_t>& sizes_by_rank) {
  const int64_t size = sizes_by_rank[world_.placement().rank];
  const auto work = [&](const Pass& pass) {
    engine_.model().step(pass, size);
    pass.kernels.search(search_.step());
  };
  if (!engine_.device().supports_graphs()) {
    engine_.run(Phase::step, work);
    return;
  }
  // NCCL needs the ranks to capture together and to replay graphs of one capture, so in lockstep a change in any
  // rank's rows makes a new graph on all of them.
  const std::vector<int64_t> key = in_lockstep_ ? sizes_by_rank : std::vector{size};
  auto graph = graphs_.find(key);
  if (graph == graphs_.end()) {
    engine_.device().compute().synchronize();
    const Stopwatch stopwatch;
    graph = graphs_.emplace(key, engine_.capture(Phase::step, work)).first;
    capture_seconds_ += stopwatch.seconds();
  }
  engine_.replay(graph->second);
}

}  // namespace partita
