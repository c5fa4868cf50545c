#pragma once

#include <vector>

#include "core/arena.h"
#include "partition/layout.h"

namespace partita {

// The weights that one rank keeps on its device.
class ShardStore {
 public:
  // Reads this rank's rows, and no others.
  ShardStore(Device& device, const Layout& layout, const WeightReader& reader);

  static int64_t bytes_needed(const Layout& layout);

  // Replaces the weights.
  void load(Device& device, const WeightReader& reader) const;

  const Layout& layout() const { return layout_; }
  // [stored_rows, cols]: the whole parameter, and its padding, unless it is sharded.
  const Tensor& stored(ParameterId id) const { return stored_[id]; }

 private:
  const Layout& layout_;
  std::vector<Tensor> stored_;
  Arena arena_;
};

}  // namespace partita
