#pragma once

#include "core/arena.h"
#include "core/disk.h"
#include "partition/offload.h"

namespace partita {

// A view of a dense matrix on the device, the host or a disk. Its TieredArena owns the memory.
struct TieredTensor {
  Tier tier = Tier::device;
  Tensor tensor;  // on a disk, only a shape
  Disk* disk = nullptr;
  int64_t offset = 0;  // on it

  TieredTensor slice_rows(int64_t first, int64_t count) const {
    return {tier, tensor.slice_rows(first, count), disk, offset + first * tensor.cols * size_of(tensor.dtype)};
  }
  // As one column.
  TieredTensor flat() const { return {tier, tensor.reshaped(tensor.rows * tensor.cols, 1), disk, offset}; }
};

// A bump allocator in each tier, whose memory is freed with it. Off the device, a matrix starts on a disk block and has
// the last of its blocks to itself.
class TieredArena {
 public:
  // An arena without memory, which only counts what is taken.
  TieredArena() = default;

  // The bytes that `layout(arena)` takes.
  template <typename Layout>
  static TierBytes count(Layout layout) {
    TieredArena counter;
    layout(counter);
    return counter.used();
  }

  // Calls `layout` twice, to count and then to take from an arena of that size. `pinned` page-locks the host memory. It
  // uses `disk` from its start, which may be null if nothing goes there.
  template <typename Layout>
  static TieredArena fitted(Device& device, bool pinned, Disk* disk, Layout layout) {
    TieredArena arena(device, pinned, disk, count(layout));
    layout(arena);
    return arena;
  }

  TieredTensor take(Tier tier, DType dtype, int64_t rows, int64_t cols);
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
