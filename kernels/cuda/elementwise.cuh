// For kernels in which a thread takes one run of neighbouring values, wherever in a matrix it lies.
#pragma once

#include "core/dropout.h"
#include "kernels/cuda/common.cuh"

namespace partita::cuda {

constexpr int kRunThreads = 256;

// Stores are fastest when a warp's have no gaps, so a thread writes sixteen bytes.
template <typename T>
constexpr int kRunOf = 16 / sizeof(T);

template <int kSize>
int64_t blocks_for_runs(const Tensor& shape) {
  return ceil_div(shape.rows * ceil_div(shape.cols, kSize), kRunThreads);
}

template <typename T, int kSize>
__device__ inline Run<T, kSize> rounded(const Run<float, kSize>& wide) {
  if constexpr (std::is_same_v<T, float>) {
    return wide;
  } else {
    Run<T, kSize> run;
#pragma unroll
    for (int i = 0; i < kSize; i += 2) {
      const uint32_t pair = pack<T>(wide[i], wide[i + 1]);
      memcpy(&run.values[i], &pair, sizeof(pair));
    }
    return run;
  }
}

// Of the run from an even column.
template <int kSize>
__device__ inline Run<float, kSize> dropout_factors(const Dropout& dropout, int64_t row, int64_t col) {
  Run<float, kSize> factors;
#pragma unroll
  for (float& factor : factors.values) factor = 1;
  if (!dropout.exists()) return factors;
  const DropoutRow mask(dropout, *row_of<int32_t>(dropout.keys, row));
#pragma unroll
  for (int i = 0; i < kSize; i += 2) {
    const uint32_t bits = mask.bits(col / 2 + i / 2);
    factors.values[i] = mask.factor_of(bits & 0xFFFFU);
    factors.values[i + 1] = mask.factor_of(bits >> 16);
  }
  return factors;
}

// This thread's run in matrices of one shape.
template <int kSize>
struct Place {
  __device__ Place(const Tensor& shape, bool rows_are_aligned) : aligned(rows_are_aligned) {
    const uint32_t index = blockIdx.x * kRunThreads + threadIdx.x;
    const auto runs = static_cast<uint32_t>(ceil_div(shape.cols, kSize));
    row = index / runs;
    col = int64_t{index % runs} * kSize;
    count = row < shape.rows ? min(shape.cols - col, int64_t{kSize}) : 0;
  }

  template <typename T>
  __device__ Run<T, kSize> load(const Tensor& source, bool wanted = true) const {
    return wanted ? load_run<kSize>(row_of<T>(source, row) + col, count, aligned) : Run<T, kSize>{};
  }

  template <typename T, typename Value>
  __device__ void store(const Tensor& target, const Run<Value, kSize>& run) const {
    if constexpr (std::is_same_v<T, Value>) {
      store_run(row_of<T>(target, row) + col, run, count, aligned);
    } else {
      store<T>(target, rounded<T>(run));
    }
  }

  uint32_t row;
  int64_t col;
  int count;  // 0 beyond the last row
  bool aligned;
};

}  // namespace partita::cuda
