// What follows a matmul's sums. Several kernels do this, and all must give the same bits, so no product here may be
// fused with a sum.
#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/formulas.h"

namespace partita::cuda {

// A long sum restarts after so many terms, which keeps its error small. The runs' sums are then added in order.
template <typename T>
constexpr int kRunTerms = std::is_same_v<T, float> ? 512 : 12288;

template <int kCount>
class EarlierRuns {
 public:
  // After each run. `sum_at(i)` is the run's sum, and becomes that of all runs so far.
  template <typename SumAt>
  __device__ void end_run(bool is_first, bool is_last, SumAt sum_at) {
    if (!is_first) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sum_at(i) += sums_[i];
    }
    if (is_last) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums_[i] = sum_at(i);
  }

 private:
  InMemory<float, kCount> sums_;
};

template <typename T>
__device__ inline float rounded_to(float value) {
  return static_cast<float>(static_cast<T>(value));
}

__device__ inline float relu(float x) { return x < 0 ? 0 : x; }

// GELU is x times this, the normal distribution function. The logarithm of its tail is a fitted polynomial, which is
// within 1e-7 of the function in a third of erff's instructions.
__device__ inline float gelu_share(float x) {
  constexpr float kCoefficients[]{-8.46047215e-7F, 1.49130838e-5F, -6.92997128e-5F,
                                  -4.13183705e-4F, 7.40482984e-3F, -5.27103096e-2F,
                                  -0.45914793F,    -1.15111065F,   -1};
  float exponent = kCoefficients[0];
#pragma unroll
  for (int i = 1; i < 9; ++i) exponent = fmaf(exponent, fabsf(x), kCoefficients[i]);
  const float tail = power_of_two(exponent);
  return x < 0 ? tail : 1 - tail;
}

// The other activations are x times this.
__device__ inline float sigmoid_share(const SigmoidGate& gate, float x) {
  const float slope = fmaf(__fmul_rn(x, x), gate.cubic * -kLog2E, gate.linear * -kLog2E);
  return reciprocal(__fadd_rn(1, power_of_two(__fmul_rn(x, slope))));
}

__device__ inline float gelu(float x) { return __fmul_rn(x, gelu_share(x)); }
__device__ inline float sigmoid_gated(const SigmoidGate& gate, float x) { return __fmul_rn(x, sigmoid_share(gate, x)); }

// Any but `none`.
__device__ inline float activate(Activation activation, float x) {
  if (activation == Activation::relu) return relu(x);
  return activation == Activation::gelu ? gelu(x) : sigmoid_gated(SigmoidGate::of(activation), x);
}

// The dropout masks of a thread's two rows, among the sixteen from `first_row` that its warp holds as `mma` does.
class RowMasks {
 public:
  __device__ RowMasks(const Dropout& dropout, bool is_used, int first_row, int rows)
      : rows_{mask_of(dropout, is_used, first_row, rows), mask_of(dropout, is_used, first_row + 8, rows)} {}

  // To its values of the columns from `first_col`.
  template <int kCount>
  __device__ void apply(Run<float, kCount>& values, int first_col) const {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const DropoutRow& row = rows_[i / 2 % 2];
      const uint32_t bits = row.bits(first_col / 2 + i / 4 * 4 + threadIdx.x % 4);
      values.values[i] = __fmul_rn(values[i], row.factor_of(bits & 0xFFFFU));
      values.values[i + 1] = __fmul_rn(values[i + 1], row.factor_of(bits >> 16));
    }
  }

 private:
  __device__ static DropoutRow mask_of(const Dropout& dropout, bool is_used, int first_row, int rows) {
    const int row = min(first_row + static_cast<int>(threadIdx.x % kWarp / 4), rows - 1);
    return {dropout, is_used ? *row_of<int32_t>(dropout.keys, row) : 0};
  }

  DropoutRow rows_[2];
};

// Stores one finished value of a LinearOp whose weight is of type T.
template <typename T>
__device__ inline void store_output(const Tensor& output, bool accumulate, int row, int col, float value) {
  if (output.dtype == DType::f32) {
    float& place = row_of<float>(output, row)[col];
    place = accumulate ? __fadd_rn(place, value) : value;
  } else {
    row_of<T>(output, row)[col] = static_cast<T>(value);
  }
}

}  // namespace partita::cuda
