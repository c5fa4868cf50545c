#pragma once

#include <map>
#include <vector>

#include "runtime/engine.h"
#include "runtime/search.h"

namespace partita {

// Repeats the decode step over the sources that the engine last encoded. On a GPU, a step is one graph launch.
class Generator {
 public:
  Generator(World& world, Engine& engine, const Task& task);

  // `sizes_by_rank` is the size of each rank's batch, and may hold zeros. Every rank calls this with the same value.
  std::vector<std::vector<Generated>> generate(std::span<const Example* const> batch,
                                               const std::vector<int64_t>& sizes_by_rank);

  int64_t graphs() const { return std::ssize(graphs_); }
  double capture_seconds() const { return capture_seconds_; }

 private:
  void step(const std::vector<int64_t>& sizes_by_rank);

  World& world_;
  Engine& engine_;
  std::optional<double> max_time_;
  bool in_lockstep_;  // a step needs the other ranks, so every rank takes every step
  Search search_;
  std::map<std::vector<int64_t>, Executor::Captured> graphs_;
  double capture_seconds_ = 0;
};

}  // namespace partita
