#pragma once

#include <vector>

#include "core/state_part.h"
#include "partition/gradients.h"
#include "partition/shard_store.h"

namespace partita {

// Adam on the rows that this rank updates. It keeps their moments, and what completes their fp32 masters.
class Optimizer {
 public:
  // The moments start at zero, and the masters are unset until they are loaded.
  Optimizer(Device& device, TrainingKernels& kernels, Collectives* collectives, const ShardStore& store);

  static int64_t bytes_needed(const Layout& layout);

  // For the masters, `reader` must be what the store read.
  void load(StatePart part, const WeightReader& reader);
  // Collective. `rule` has all but the tensors. Parameters without a unit are the biases and norms, and decay only
  // if `decays_small`. Afterwards, whole weights are the same on every rank again.
  void step(const Gradients& gradients, const AdamOp& rule, bool decays_small);

  // This rank's part of a checkpoint: the ranks' runs hold every row once.
  std::vector<RowRun> saved_runs() const;
  void read(StatePart part, const RowRun& run, float* host) const;

 private:
  struct State {
    Tensor master_parts;
    Tensor first_moment;
    Tensor second_moment;

    const Tensor& of(StatePart part) const;
  };

  static std::vector<State> take_states(Arena& arena, const Layout& layout);
  Tensor weights_of(ParameterId id) const;
  void share_whole_weights();

  Device& device_;
  TrainingKernels& kernels_;
  Collectives* collectives_;
  const ShardStore& store_;
  const Layout& layout_;
  std::vector<State> states_;
  Arena arena_;
  StreamOrder order_;
};

}  // namespace partita
