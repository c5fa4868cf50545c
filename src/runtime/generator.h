#pragma once

#include <map>
#include <vector>

#include "runtime/engine.h"

namespace partita {

struct Generated {
  TokenIds tokens;
  RowState state = RowState::running;
};

// Greedy search over the sources that the engine last encoded. All of its state lives on the device, so that on a
// GPU a step is one graph launch.
class Generator {
 public:
  Generator(World& world, Engine& engine, GenerationSettings settings);

  // `rows_by_rank` is the size of each rank's batch, and may hold zeros. Every rank calls this with the same value.
  std::vector<Generated> generate(const std::vector<int64_t>& rows_by_rank);

  int64_t graphs() const { return std::ssize(graphs_); }
  double capture_seconds() const { return capture_seconds_; }

 private:
  void step(const std::vector<int64_t>& rows_by_rank);
  bool any_is_running(int64_t rows);

  World& world_;
  Engine& engine_;
  GenerationSettings settings_;
  bool in_lockstep_;  // a step gathers weights, so every rank takes every step
  Tensor end_tokens_;
  Tensor states_;
  Tensor history_;
  Arena arena_;
  std::map<std::vector<int64_t>, Executor::Captured> graphs_;
  double capture_seconds_ = 0;
};

}  // namespace partita
