// For kernels that multiply by LoRA's narrow matrices on tensor cores.
#pragma once

#include "kernels/cuda/common.cuh"

namespace partita::cuda {

// This lane's four of the sixteen 16-bit values of a row from `first` on, with zeros outside the matrix. They are
// neighbours, and not mma's two pairs, which is the same to a sum if both factors are read so.
template <bool kAligned>
__device__ inline uint2 load_terms(const Tensor& matrix, int row, int first) {
  const int own = first + threadIdx.x % 4 * 4;
  const int count = row >= 0 && row < matrix.rows ? static_cast<int>(matrix.cols) - own : 0;
  const uint16_t* values = row_of<uint16_t>(matrix, row) + own;
  if constexpr (kAligned) return count > 0 ? *reinterpret_cast<const uint2*>(values) : uint2();
  const auto at = [&](int i) -> uint32_t { return i < count ? values[i] : 0; };
  return {at(0) | at(1) << 16, at(2) | at(3) << 16};
}

}  // namespace partita::cuda
