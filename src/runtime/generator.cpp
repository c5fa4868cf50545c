#include "runtime/generator.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <string>
#include <utility>

#include "runtime/stopwatch.h"

namespace partita {
namespace {

// Steps of further shapes run without a graph.
constexpr size_t kMostGraphs = 64;

// 1 to 8, 10, 12, 14, 16, 20, 24 and so on: few shapes, of which padding is less than a fifth.
int64_t padded(int64_t count) {
  const auto unit = static_cast<int64_t>(std::max<uint64_t>(1, std::bit_floor(static_cast<uint64_t>(count)) / 4));
  return (count + unit - 1) / unit * unit;
}

}  // namespace

Generator::Generator(World& world, Engine& engine, const Task& task)
    : world_(world),
      engine_(engine),
      examples_(task.dataset.examples),
      settings_(*task.generation),
      in_lockstep_(engine.plan().decoding.strategy != DecodeStrategy::resident),
      own_shape_(in_lockstep_ ? world.placement().rank : 0),
      search_(engine.device(), task, engine.workspace()) {}

std::vector<std::vector<Generated>> Generator::generate(const Batch& batch, const std::vector<int64_t>& sizes_by_rank,
                                                        const EvaluationHooks& hooks) {
  if (batch.empty() && !in_lockstep_) return {};
  const SearchStages stages = stages_before(hooks.steering);
  if (std::exchange(stages_, stages) != stages) graphs_.clear();
  const Stopwatch stopwatch;
  std::vector<Shape> shapes;
  for (const int64_t size : in_lockstep_ ? sizes_by_rank : std::vector{std::ssize(batch)}) {
    shapes.emplace_back(size, false);
  }
  std::vector<const Example*> examples;
  for (const int64_t index : batch) examples.push_back(&examples_[index]);
  search_.start(examples);
  int64_t unwatched = hooks.steering.stopping_criterion ? 0 : steps_before_any_end(examples);
  do {
    if (hooks.poll) hooks.poll();
    if (settings_.max_time && stopwatch.seconds() >= *settings_.max_time) search_.run_out_of_time();
    step(shapes);
    finish_step(hooks.steering, batch, search_, engine_.kernels());
  } while (unwatched-- > 0 || drop_finished(shapes));
  return search_.take_results();
}

// The host need not wait for these steps.
int64_t Generator::steps_before_any_end(std::span<const Example* const> batch) {
  if (settings_.max_time || !settings_.stop_strings.empty()) return 0;
  int64_t steps = std::numeric_limits<int32_t>::max();
  for (const Example* example : batch) steps = std::min({steps, example->min_new_tokens, example->max_new_tokens - 1});
  return in_lockstep_ ? world_.minimum(steps) : steps;
}

bool Generator::drop_finished(std::vector<Shape>& shapes) {
  std::vector<int64_t> running{search_.count_running()};
  if (in_lockstep_) {
    const std::vector<std::string> counts = world_.all_gather(std::to_string(running.front()));
    running.clear();
    for (const std::string& count : counts) running.push_back(std::stoll(count));
  }
  const int64_t most = std::ranges::max(running);
  if (most == 0) return false;
  // In place, every rank works on as many rows as the fullest has. Otherwise a batch's shapes depend on it alone, so
  // that its rounding is the same on any number of ranks.
  const bool in_place = engine_.plan().decoding.strategy == DecodeStrategy::in_place;
  for (size_t rank = 0; rank < shapes.size(); ++rank) {
    const int64_t places = padded(in_place ? most : running[rank]);
    if (places >= shapes[rank].first) continue;
    shapes[rank] = {places, true};
    if (rank == own_shape_) search_.shrink(places);
  }
  return true;
}

void Generator::step(const std::vector<Shape>& shapes) {
  const int64_t width = engine_.plan().limits.width;
  engine_.set_step_rows(std::ranges::max(shapes).first * width);
  DecodeCounts& counts = engine_.decode_counts();
  counts.rows += shapes[own_shape_].first * width;
  const auto work = [&](const Pass& pass) {
    engine_.model().step(pass, shapes[own_shape_].first);
    pass.kernels.search(search_.step(stages_));
  };
  // NCCL needs the ranks to capture together and to replay graphs of one capture, so in lockstep a change in any
  // rank's shape makes a new graph on all of them.
  auto graph = graphs_.find(shapes);
  if (graph == graphs_.end()) {
    // A streamed step waits for its gathers and not for launches, so one that is timed loses little without a graph.
    const bool is_timed =
        engine_.plan().decoding.strategy == DecodeStrategy::streamed && engine_.times_next(Phase::step);
    if (!engine_.device().supports_graphs() || graphs_.size() == kMostGraphs || is_timed) {
      engine_.run(Phase::step, work);
      return;
    }
    engine_.device().compute().synchronize();
    const Stopwatch stopwatch;
    graph = graphs_.emplace(shapes, engine_.capture(Phase::step, work)).first;
    ++counts.graphs;
    counts.capture_seconds += stopwatch.seconds();
  }
  engine_.replay(graph->second);
}

}  // namespace partita
