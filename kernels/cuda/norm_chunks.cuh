// A norm's arithmetic, for the kernels that do it. A warp sums a chunk of a row, eight columns on each lane, and the
// chunks' sums are added in a fixed order. The bits then do not depend on how many warps share the row.
#pragma once

#include "kernels/cuda/early.cuh"

namespace partita::cuda {

constexpr int kChunkCols = 8 * kWarp;

// The whole warp calls these, and `mean` below. A lane has `count` values, and zeros after them.
template <typename X>
__device__ inline float sum_chunk(const Eight<X>& x) {
  float total = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) total += x[i];
  return reduce_lanes(total, Sum());
}

template <typename X>
__device__ inline float sum_chunk_squares(const Eight<X>& x, int count, float mean) {
  float total = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) total = i < count ? fmaf(x[i] - mean, x[i] - mean, total) : total;
  return reduce_lanes(total, Sum());
}

class ChunkSums {
 public:
  __device__ explicit ChunkSums(int width) : width_(width), share_(1 / static_cast<float>(width)) {}

  __device__ float mean(const float* sums) const {
    float total = 0;
#pragma unroll 1
    for (int chunk = threadIdx.x % kWarp; chunk * kChunkCols < width_; chunk += kWarp) total += sums[chunk];
    return __fmul_rn(reduce_lanes(total, Sum()), share_);
  }

  // The same for no more chunks than lanes.
  __device__ float mean_of_few(const float* sums) const {
    const int chunk = threadIdx.x % kWarp;
    return __fmul_rn(reduce_lanes(chunk * kChunkCols < width_ ? 0 + sums[chunk] : 0, Sum()), share_);
  }

 private:
  int width_;
  float share_;
};

__device__ inline float factor_of(const Norm& norm, float mean_square) {
  return norm.kind == NormKind::none ? norm.scale : __fmul_rn(norm.scale, rsqrtf(mean_square + norm.epsilon));
}

// A lane's share of a norm's weight, with its offset, and of its bias.
struct WideGains {
  template <typename X>
  __device__ Eight<float> apply(const Eight<X>& x, float mean, float factor) const {
    Eight<float> y;
#pragma unroll
    for (int i = 0; i < 8; ++i) y.values[i] = fmaf(__fmul_rn(x[i] - mean, factor), weight[i], bias[i]);
    return y;
  }

  __device__ WideGains made_early() const {
    WideGains same;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      same.weight.values[i] = early(weight[i]);
      same.bias.values[i] = early(bias[i]);
    }
    return same;
  }

  Eight<float> weight;
  Eight<float> bias;
};

// The same as they are stored, with zeros where the norm has none.
template <typename T>
struct Gains {
  __device__ static Gains load(const Norm& norm, int col, bool aligned) {
    return {load_eight(row_of<T>(norm.weight, 0) + col, norm.weight.cols - col, aligned),
            load_eight(row_of<T>(norm.bias, 0) + col, norm.bias.cols - col, aligned)};
  }

  __device__ WideGains widened(const Norm& norm) const {
    const float offset = norm.weight.rows > 0 ? norm.offset : 1;
    WideGains wide;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      wide.weight.values[i] = weight[i] + offset;
      wide.bias.values[i] = bias[i];
    }
    return wide;
  }

  Eight<T> weight;
  Eight<T> bias;
};

}  // namespace partita::cuda
