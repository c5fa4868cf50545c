#pragma once

#include <map>
#include <vector>

#include "runtime/engine.h"
#include "runtime/row_journal.h"
#include "runtime/steering.h"

namespace partita {

// What a caller may add to an evaluation. Any may be empty.
struct EvaluationHooks {
  std::function<void(int64_t)> on_progress;  // after each round of batches, with the rows dealt so far
  std::function<void()> poll;                // between tokens and batches; it may throw
  Steering steering;
  PreprocessLogits preprocess_logits;
  RowJournal* journal = nullptr;  // its batches are not run again, and new ones are added
  // After each round of batches. The evaluation then keeps no logits.
  std::function<void(const EvalPrediction&)> take_logits;
};

// Repeats the decode step over the sources that the engine last encoded. Finished examples leave the step as it
// goes. On a GPU, a step is one graph launch.
class Generator {
 public:
  Generator(World& world, Engine& engine, const Task& task);

  // `sizes_by_rank` is the size of each rank's batch, and may hold zeros. Every rank calls this with the same value.
  std::vector<std::vector<Generated>> generate(const Batch& batch, const std::vector<int64_t>& sizes_by_rank,
                                               const EvaluationHooks& hooks);

 private:
  // A rank's part of a step: its groups of rows, and whether they have moved.
  using Shape = std::pair<int64_t, bool>;

  int64_t steps_before_any_end(std::span<const Example* const> batch);
  // Returns whether any row still runs.
  bool drop_finished(std::vector<Shape>& shapes);
  void step(const std::vector<Shape>& shapes);

  World& world_;
  Engine& engine_;
  const std::vector<Example>& examples_;
  const GenerationSettings& settings_;
  bool in_lockstep_;  // a step needs the other ranks, so every rank takes every step
  size_t own_shape_;  // steps have a shape for each rank in lockstep, and otherwise only this rank's
  Search search_;
  SearchStages stages_;  // that run with the model's step
  std::map<std::vector<Shape>, Executor::Captured> graphs_;
};

}  // namespace partita
