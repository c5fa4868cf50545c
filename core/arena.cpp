#include "core/arena.h"

#include "core/error.h"

namespace partita {

Tensor Arena::take(DType dtype, int64_t rows, int64_t cols) {
  const Tensor tensor = Tensor::dense(buffer_ ? buffer_.get() + used_ : nullptr, dtype, rows, cols);
  used_ += round_up(tensor.bytes(), Device::kAlignment);
  if (buffer_ && used_ > capacity_) throw Error("an arena of {} bytes was asked for {}", capacity_, used_);
  return tensor;
}

}  // namespace partita
