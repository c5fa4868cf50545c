#pragma once

#include "core/arena.h"
#include "core/disk.h"
#include "partition/offload.h"

namespace partita {

// A dense matrix in any tier.
struct Stored {
  Tier tier = Tier::device;
  Tensor tensor;  // on a disk, only a shape
  Disk* disk = nullptr;
  int64_t offset = 0;  // on it

  Stored slice_rows(int64_t first, int64_t count) const {
    return {tier, tensor.slice_rows(first, count), disk, offset + first * tensor.cols * size_of(tensor.dtype)};
  }
  // As one column.
  Stored flat() const { return {tier, tensor.reshaped(tensor.rows * tensor.cols, 1), disk, offset}; }
};

// An arena in each tier. Beyond the device, a matrix starts on a disk block and has the last of its blocks to itself.
class TieredArena {
 public:
  // Only counts.
  TieredArena() = default;

  template <typename Layout>
  static TierBytes count(Layout layout) {
    TieredArena counter;
    layout(counter);
    return counter.used();
  }

  // As Arena::fitted. It takes `disk` from its start, which may be null if nothing goes there.
  template <typename Layout>
  static TieredArena fitted(Device& device, bool pinned, Disk* disk, Layout layout) {
    TieredArena arena(device, pinned, disk, count(layout));
    layout(arena);
    return arena;
  }

  Stored take(Tier tier, DType dtype, int64_t rows, int64_t cols);
  TierBytes used() const { return {device_.used(), host_.used(), disk_used_}; }

 private:
  TieredArena(Device& device, bool pinned, Disk* disk, const TierBytes& bytes)
      : device_(device, bytes.device), host_(device.allocate_host(bytes.host, pinned), bytes.host), disk_(disk) {}

  Arena device_;
  Arena host_;
  Disk* disk_ = nullptr;
  int64_t disk_used_ = 0;
};

}  // namespace partita
