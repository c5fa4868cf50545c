// Descriptions of matrices for Hopper's copy engine.
#pragma once

#include <cuda.h>

#include <array>

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/linear_tiling.h"

namespace partita::cuda {

// `strides` are those of all dimensions but the first, in bytes.
template <size_t kRank>
CUtensorMap map_of(const Tensor& matrix, const std::array<int64_t, kRank>& sizes,
                   const std::array<int64_t, kRank - 1>& strides, const std::array<int, kRank>& box) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(driver_function("cuTensorMapEncodeTiled"));
  const int64_t row_bytes = box[0] * size_of(matrix.dtype);
  const cuuint32_t ones[]{1, 1, 1, 1};
  CUtensorMap map;
  check(static_cast<cudaError_t>(
            encode(&map, matrix.dtype == DType::f32 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
                   kRank, matrix.data, reinterpret_cast<const cuuint64_t*>(sizes.data()),
                   reinterpret_cast<const cuuint64_t*>(strides.data()), reinterpret_cast<const cuuint32_t*>(box.data()),
                   ones, CU_TENSOR_MAP_INTERLEAVE_NONE,
                   row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                   : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                   : row_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                     : CU_TENSOR_MAP_SWIZZLE_NONE,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)),
        "describe a matrix");
  return map;
}

// As (term in a slice, row, part, slice). A gated weight has two parts, the gate and up.
inline CUtensorMap map_of_factor(const Tensor& factor, int parts, int tile_rows, int slices) {
  const int64_t rows = factor.rows / parts;
  const int64_t row_bytes = factor.stride * size_of(factor.dtype);
  return map_of<4>(factor, {LinearTiling::kSlice, rows, parts, factor.cols / LinearTiling::kSlice},
                   {row_bytes, rows * row_bytes, LinearTiling::kSliceBytes},
                   {LinearTiling::kSlice, tile_rows / parts, parts, slices});
}

}  // namespace partita::cuda
