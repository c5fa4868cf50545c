#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtime/generator.h"

namespace partita {

struct RowResult {
  double loss = 0;             // summed over the row's labels
  bool has_last_word = false;  // each of its tokens was the likeliest
  std::vector<Generated> sequences;
};

struct Evaluation {
  std::vector<RowResult> rows;  // in input order
  double seconds = 0;
  double capture_seconds = 0;  // part of `seconds`
};

// Runs a task's batches, dealt to the ranks in rounds. A rank without a batch runs an empty one, and so goes on
// serving gathers.
class Evaluator {
 public:
  // Collective. The arguments must outlive it.
  Evaluator(World& world, Backend& backend, const Task& task, const RunPlan& plan);

  // Collective; every rank gets every row. After each round, `on_progress` gets the rows dealt so far.
  Evaluation evaluate(const std::function<void(int64_t)>& on_progress);

  Engine& engine() { return engine_; }
  const Engine& engine() const { return engine_; }
  const std::optional<Generator>& generator() const { return generator_; }

 private:
  std::vector<RowResult> run_batch(const Batch& batch, const std::vector<int64_t>& sizes_by_rank);
  void score(std::span<const Example* const> batch, std::vector<RowResult>& results);
  std::vector<RowResult> share(const Json& mine);

  World& world_;
  const Task& task_;
  const std::vector<Example>& examples_;
  Engine engine_;
  std::optional<Generator> generator_;
};

}  // namespace partita
