#include "runtime/generation/generator.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "core/stopwatch.h"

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

Generator::Generator(World& world, Engine& engine, const GenerationSettings& settings)
    : world_(world),
      engine_(engine),
      in_lockstep_(engine.plan().decoding.strategy != DecodeStrategy::resident),
      own_shape_(in_lockstep_ ? world.placement().rank : 0),
      search_(engine.device(), settings, engine.model().spec(), engine.buffers(), engine.plan().capacity.inference) {}

std::vector<std::vector<Generated>> Generator::generate(const std::vector<Example>& examples, const RowIndices& batch,
                                                        const std::vector<int64_t>& sizes_by_rank,
                                                        const GenerationCallbacks& callbacks) {
  if (batch.empty() && !in_lockstep_) return {};
  const Steering& steering = callbacks.steering;
  const SearchParts parts = parts_with_decode(steering);
  if (std::exchange(parts_, parts) != parts) graphs_.clear();
  const Stopwatch stopwatch;
  StepShape shape{.length_classes = engine_.buffers().cache.length_classes(engine_.limits())};
  // Graphs for rows of other lengths make way, rather than leave this call with none.
  if (graphs_.size() == kMostGraphs) {
    std::erase_if(graphs_, [&](const auto& graph) { return graph.first.length_classes != shape.length_classes; });
  }
  for (const int64_t size : in_lockstep_ ? sizes_by_rank : std::vector{std::ssize(batch)})
    shape.ranks.push_back({size});

  std::vector<const Example*> own;
  for (const int64_t index : batch) own.push_back(&examples[index]);
  search_.start(own);
  const std::optional<double> max_time = search_.settings().max_time;
  int64_t unwatched = steering.stopping_criterion ? 0 : steps_before_any_end(own);
  do {
    if (callbacks.poll) callbacks.poll();
    if (max_time && stopwatch.seconds() >= *max_time) search_.run_out_of_time();
    step(shape);
    finish_step(steering, batch, search_, engine_.kernels());
  } while (unwatched-- > 0 || drop_finished(shape.ranks));
  return search_.take_results();
}

// The host need not wait for these steps.
int64_t Generator::steps_before_any_end(std::span<const Example* const> batch) {
  if (search_.settings().max_time || !search_.settings().stop_strings.empty()) return 0;
  int64_t steps = std::numeric_limits<int32_t>::max();
  for (const Example* example : batch) steps = std::min({steps, example->min_new_tokens, example->max_new_tokens - 1});
  return in_lockstep_ ? world_.minimum(steps) : steps;
}

bool Generator::drop_finished(std::vector<RankShape>& shapes) {
  const int64_t own = search_.count_running();
  const std::vector<int64_t> running = in_lockstep_ ? world_.all_gather(own) : std::vector{own};
  const int64_t most = std::ranges::max(running);
  if (most == 0) return false;
  // In place, every rank works on as many rows as the fullest has. Otherwise a batch's shapes depend on it alone, so
  // that its rounding is the same on any number of ranks.
  const bool in_place = engine_.plan().decodes_in_place();
  for (size_t rank = 0; rank < shapes.size(); ++rank) {
    const int64_t places = padded(in_place ? most : running[rank]);
    if (places >= shapes[rank].groups) continue;
    shapes[rank] = {places, true};
    if (rank == own_shape_) search_.shrink(places);
  }
  return true;
}

void Generator::step(const StepShape& shape) {
  const int64_t groups = shape.ranks[own_shape_].groups;
  engine_.set_decode_rows(std::ranges::max(shape.ranks).groups * search_.settings().rules.width);
  // NCCL needs the ranks to capture together and to replay graphs of one capture, so in lockstep a change in any
  // rank's shape makes a new graph on all of them.
  auto graph = graphs_.find(shape);
  if (graph == graphs_.end() && engine_.device().supports_graphs() && graphs_.size() < kMostGraphs) {
    graph = graphs_.emplace(shape, engine_.capture_decode(groups, search_.step(parts_))).first;
  }
  // A streamed step waits for its gathers and not for launches, so one that is timed loses little without its graph.
  const bool is_timed = engine_.plan().decoding.strategy == DecodeStrategy::streamed && engine_.times_next_decode();
  if (graph == graphs_.end() || is_timed) return engine_.decode(groups, search_.step(parts_));
  engine_.replay(graph->second);
}

}  // namespace partita
