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
  std::vector<Array> logits;   // by row, if the task keeps them
};

// Runs a task's batches, dealt to the ranks in rounds. A rank without a batch runs an empty one, and so goes on
// serving gathers.
class Evaluator {
 public:
  // The arguments must outlive it, and the engine must follow the task's plan for as long.
  Evaluator(World& world, Engine& engine, const Task& task);

  // Collective; every rank gets every row.
  Evaluation evaluate(const EvaluationHooks& hooks);

 private:
  std::vector<int64_t> batches_to_run(const RowJournal* journal) const;
  std::vector<RowResult> run_batch(const Batch& batch, const std::vector<int64_t>& sizes_by_rank,
                                   const EvaluationHooks& hooks);
  void score(std::span<const Example* const> batch, std::vector<RowResult>& results);
  // Of the batch that was last run.
  std::vector<Array> compute_logits(const Batch& batch, const PreprocessLogits& preprocess);
  void share_logits(std::span<const Batch> round, std::vector<Array> mine, std::vector<Array>& all);
  void share(const Json& mine, std::vector<RowResult>& all);

  World& world_;
  const Task& task_;
  const std::vector<Example>& examples_;
  Engine& engine_;
  std::optional<Generator> generator_;
};

}  // namespace partita
