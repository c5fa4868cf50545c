#pragma once

#include <vector>

#include "partition/layout.h"
#include "partition/tiered_arena.h"

namespace partita {

// The weights that one rank keeps.
class ShardStore {
 public:
  // Reads this rank's rows, and no others.
  ShardStore(Device& device, const Layout& layout, const WeightReader& reader, Disk* disk = nullptr);

  static TierBytes bytes_needed(const Layout& layout);

  // Replaces the weights.
  void load(Device& device, const WeightReader& reader) const;

  const Layout& layout() const { return layout_; }
  // [stored_rows, cols]: the whole parameter, and its padding, unless it is sharded.
  const Stored& place(ParameterId id) const { return places_[id]; }
  // The same, if it is on the device.
  const Tensor& stored(ParameterId id) const { return places_[id].tensor; }

 private:
  const Layout& layout_;
  std::vector<Stored> places_;
  TieredArena arena_;
};

}  // namespace partita
