#pragma once

#include <map>
#include <vector>

#include "runtime/engine/engine.h"
#include "runtime/generation/steering.h"

namespace partita {

// A user's own code, which runs during generation. Any of it may be empty.
struct GenerationCallbacks {
  Steering steering;
  std::function<void()> poll;  // before each token and after each batch; it may throw
};

// Repeats the decode step over the prompts that the engine last prefilled. Finished examples leave the step as it goes.
// On a GPU, a step is one graph launch, and graphs are kept from batch to batch and from call to call.
class Generator {
 public:
  // It must be destroyed before the engine follows a plan that does not keep its graphs.
  Generator(World& world, Engine& engine, const GenerationSettings& settings);

  bool serves(const GenerationSettings& settings) const { return search_.serves(settings); }

  // Returns the sequences of each example in `batch`. `sizes_by_rank` is the size of each rank's batch, and may hold
  // zeros. Every rank calls this with the same value.
  std::vector<std::vector<Generated>> generate(const std::vector<Example>& examples, const RowIndices& batch,
                                               const std::vector<int64_t>& sizes_by_rank,
                                               const GenerationCallbacks& callbacks);

 private:
  // A rank's part of a step: a group of rows for each example, and whether groups have moved since the batch began.
  struct RankShape {
    int64_t groups = 0;
    bool has_moved = false;

    auto operator<=>(const RankShape&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  // All that a captured step depends on. Ranks in lockstep hold the same.
  struct StepShape {
    std::vector<RankShape> ranks;         // in lockstep, every rank's, and otherwise only this one's
    std::vector<int64_t> length_classes;  // of the KV cache's entries

    auto operator<=>(const StepShape&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  int64_t steps_before_any_end(std::span<const Example* const> batch);
  // Returns whether any row still runs.
  bool drop_finished(std::vector<RankShape>& shapes);
  void step(const StepShape& shape);

  World& world_;
  Engine& engine_;
  bool in_lockstep_;  // a step needs the other ranks, so every rank takes every step
  size_t own_shape_;  // among a step's
  Search search_;
  SearchParts parts_;  // that run with the model's step
  std::map<StepShape, Engine::DecodeGraph> graphs_;
};

}  // namespace partita
