#pragma once

#include <vector>

#include "partition/layout.h"
#include "partition/tiered_arena.h"

namespace partita {

// The weights that one rank keeps: its shard of each sharded matrix, and the whole of every other parameter. The
// Executor gathers from it, and the Optimizer updates it in place.
class ShardStore {
 public:
  // Reads this rank's rows, and no others. `layout` and `disk` must outlive the store.
  ShardStore(Device& device, const Layout& layout, const WeightReader& reader, Disk* disk = nullptr);

  // Other weights for the same model, such as a reference's. It reads those that are not frozen, and borrows the rest
  // from `lender`, which must outlive it.
  ShardStore(Device& device, const ShardStore& lender, const WeightReader& reader, Disk* disk);

  static TierBytes bytes_needed(const Layout& layout, bool with_frozen = true);

  // Replaces the weights in the same memory, from a checkpoint. Frozen ones stay.
  void reload(Device& device, const WeightReader& reader) const { load(device, reader, /*with_frozen=*/false); }

  const Layout& layout() const { return layout_; }
  // A parameter's weights, as [stored_rows, cols] with their padding.
  const TieredTensor& place(ParameterId id) const { return places_[id]; }
  // The same, for a parameter that is on the device.
  const Tensor& stored(ParameterId id) const { return places_[id].tensor; }

 private:
  void load(Device& device, const WeightReader& reader, bool with_frozen) const;

  const Layout& layout_;
  std::vector<TieredTensor> places_;
  TieredArena arena_;
};

}  // namespace partita
