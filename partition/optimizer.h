#pragma once

#include <optional>
#include <vector>

#include "core/state_part.h"
#include "partition/gradients.h"
#include "partition/shard_store.h"
#include "partition/staged_adam.h"

namespace partita {

// Adam on the rows that this rank updates. It keeps their moments, and what completes their fp32 masters.
class Optimizer {
 public:
  // The moments start at zero, and the masters are unset until they are loaded. `host_kernels` step the offloaded
  // units.
  Optimizer(Device& device, TrainingKernels& kernels, Collectives* collectives, const ShardStore& store,
            TrainingKernels* host_kernels = nullptr, Disk* disk = nullptr);

  static TierBytes bytes_needed(const Layout& layout);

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
    Stored master_parts;
    Stored first_moment;
    Stored second_moment;

    const Stored& of(StatePart part) const;
  };

  static std::vector<State> take_states(TieredArena& arena, const Layout& layout);
  Stored weights_of(ParameterId id) const;
  void share_whole_weights();

  Device& device_;
  TrainingKernels& kernels_;
  Collectives* collectives_;
  const ShardStore& store_;
  const Layout& layout_;
  std::vector<State> states_;
  TieredArena arena_;
  std::optional<StagedAdam> staged_on_device_;
  std::optional<StagedAdam> staged_on_host_;
  StreamOrder order_;
};

}  // namespace partita
