#pragma once

#include <cstdint>

namespace partita {

// How much of the forward pass a tape keeps on the device. It decides memory and speed, and never a bit of a result.
//
// Blocks count from the encoder's first to the decoder's last, and each count takes the first ones.
struct TapePlan {
  // These keep a checkpoint, from which backward computes the rest again: their input, and their attention's results.
  int recomputed_blocks = 0;
  int repeated_attentions = 0;  // of those, the blocks whose checkpoint is only their input
  int offloaded_blocks = 0;     // and the blocks whose checkpoint waits in main memory
  int64_t kept_logits = 0;      // the LM head keeps at least a tile's, and computes the rest again

  // For a stack that has `earlier` blocks before it.
  TapePlan after(int earlier) const {
    return {recomputed_blocks - earlier, repeated_attentions - earlier, offloaded_blocks - earlier, kept_logits};
  }
  bool operator==(const TapePlan&) const = default;
};

}  // namespace partita
