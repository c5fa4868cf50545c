#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "core/state_part.h"
#include "partition/gradients.h"
#include "partition/pipelined_adam.h"
#include "partition/shard_store.h"

namespace partita {

// Sharded Adam: it steps the rows that this rank updates (Layout::updated). It keeps their two moments, and the bits
// that complete each weight to its fp32 master copy (core/master_weight.h). The weights are the ShardStore's.
class Optimizer {
 public:
  // The moments start at zero, and the masters are unset until they are loaded. `host_kernels` step the offloaded
  // units.
  Optimizer(Device& device, TrainingKernels& kernels, Collectives* collectives, const ShardStore& store,
            TrainingKernels* host_kernels = nullptr, Disk* disk = nullptr, Collectives* replicas = nullptr);

  static TierBytes bytes_needed(const Layout& layout);

  // Reads this rank's rows of one part of the state. For the masters, `reader` must be the one that the store read.
  void load(StatePart part, const WeightReader& reader);
  // Collective. One optimizer step, from complete `gradients`. `rule` has the hyperparameters, and its tensors are
  // ignored. Biases and norms decay only if `decays_all`. Afterwards, all copies of a
  // weight are the same again.
  //
  // Offloaded units are left for later, in their `order` of use, so that the host steps each while the device computes
  // with those before it. Their gradients must stay until then. Sharing shards with replicas is left in the same way.
  void step(const Gradients& gradients, const AdamOp& rule, bool decays_all, const std::vector<size_t>& order);
  bool leaves_units() const { return pipeline_on_host_ || layout_.groups > 1; }
  // Collective. Ends the step for a unit, unless that is done, and for those before it.
  void settle(UnitId unit);
  // Ends it for this rank's own rows, which is all that `read` and `load` need.
  void settle_own_rows();

  // The rows that this rank writes to a checkpoint. The ranks' runs together hold every row once that is not frozen.
  std::vector<RowRun> saved_runs() const;
  // Copies one part of the state of `run`, which lies within saved_runs(), to `host`: fp32 [run.rows, cols].
  void read(StatePart part, const RowRun& run, float* host) const;

 private:
  struct State {
    TieredTensor master_parts;
    TieredTensor first_moment;
    TieredTensor second_moment;

    const TieredTensor& of(StatePart part) const;
  };

  static std::vector<State> take_states(TieredArena& arena, const Layout& layout);
  TieredTensor weights_of(ParameterId id) const;
  void share_updates(const std::vector<size_t>& units);

  Device& device_;
  TrainingKernels& kernels_;
  Collectives* collectives_;
  Collectives* replicas_;  // null unless the layout has several groups
  const ShardStore& store_;
  const Layout& layout_;
  std::vector<State> states_;
  TieredArena arena_;
  std::optional<PipelinedAdam> pipeline_on_device_;
  std::optional<PipelinedAdam> pipeline_on_host_;
  StreamOrder order_;

  struct LeftUnit {
    size_t unit;
    size_t steps;  // of the host's pipeline, up to the unit's last
  };
  std::deque<LeftUnit> left_;
};

}  // namespace partita
