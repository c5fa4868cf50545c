#include "partition/tiered_arena.h"

#include <utility>

namespace partita {

TieredTensor TieredArena::take(Tier tier, DType dtype, int64_t rows, int64_t cols) {
  if (tier == Tier::device) return {tier, device_.take(dtype, rows, cols)};
  const Tensor shape = Tensor::dense(nullptr, dtype, rows, cols);
  const int64_t bytes = round_up(shape.bytes(), Disk::kAlignment);
  if (tier == Tier::host) return {tier, host_.take(dtype, 1, bytes / size_of(dtype)).reshaped(rows, cols)};
  return {tier, shape, disk_, std::exchange(disk_used_, disk_used_ + bytes)};
}

}  // namespace partita
