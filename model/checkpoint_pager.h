#pragma once

#include <array>
#include <vector>

#include "core/stream_order.h"

namespace partita {

// How one block's checkpoint moves. Offloaded blocks and the next two take turns in two buffers on the device, so that
// one buffer is copied while a block computes with the other.
struct Paging {
  struct Copy {
    Tensor device;  // dense, with a row for each token
    Tensor host;
  };

  int buffer = -1;              // 0 or 1, if the block takes such turns
  std::vector<Copy> own;        // goes out after the block's forward
  std::vector<Copy> displaced;  // that of the buffer's block before, which comes back after this one's backward
};

// Makes those copies on a stream of its own. Stack calls it around each block.
class CheckpointPager {
 public:
  explicit CheckpointPager(Device& device);

  // Before the block's forward, and before its backward.
  void await(const Paging& block);
  void after_forward(const Paging& block, int64_t tokens) { copy(block.buffer, block.own, tokens, /*goes_out=*/true); }
  void after_backward(const Paging& block, int64_t tokens) {
    copy(block.buffer, block.displaced, tokens, /*goes_out=*/false);
  }

 private:
  void copy(int buffer, const std::vector<Paging::Copy>& copies, int64_t tokens, bool goes_out);

  Device& device_;
  std::unique_ptr<Stream> stream_;
  std::array<std::unique_ptr<Event>, 2> copied_;
  StreamOrder order_;
};

}  // namespace partita
