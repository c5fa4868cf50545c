#pragma once

#include "kernels/cuda/attention_tile.cuh"

// The steps of attention in plain fp32 arithmetic. A warp owns a few rows of one side, and meets the other side 32
// partners at a time. A lane takes one partner for the dot products, and then some columns of the results.
namespace partita::cuda::plain {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWarpRows = 4;
constexpr int kRows = kWarps * kWarpRows;
constexpr int kSlice = 2 * kWarp;  // columns of a head staged at a time
constexpr int kMostSlices = Heads::kLargestSize / kSlice;

using Staged = float[kWarp][kSlice + 1];

__device__ inline int first_of_warp() { return threadIdx.x / kWarp * kWarpRows; }

// `Rows` is HeadRows, or one of its likes in attention_block.cuh.
template <typename Rows, int kCount, int kStride>
__device__ void stage(float (&target)[kCount][kStride], const Rows& source, int first, int slice) {
  const int col = threadIdx.x % kSlice;
  const int count = slice * kSlice + col < source.size ? source.count : 0;
  constexpr int kAtOnce = kThreads / kSlice;  // rows
  const auto row_of = [](int i) { return static_cast<int>(i * kAtOnce + threadIdx.x / kSlice); };
  // A store between them would keep the loads from overlapping.
  float values[kCount / kAtOnce];
#pragma unroll
  for (int i = 0; i < kCount / kAtOnce; ++i)
    values[i] = first + row_of(i) < count ? static_cast<float>(source[first + row_of(i)][slice * kSlice + col]) : 0;
#pragma unroll
  for (int i = 0; i < kCount / kAtOnce; ++i) target[row_of(i)][col] = values[i];
}

template <typename Rows, int kSlices>
__device__ void stage_own(float (&own)[kSlices][kRows][kSlice], const Rows& source, int first) {
  for (int slice = 0; slice < kSlices && slice * kSlice < source.size; ++slice) stage(own[slice], source, first, slice);
}

template <typename Rows>
__device__ void stage_partners(Staged& staged, const Rows& partners, int first, int slice) {
  __syncthreads();
  stage(staged, partners, first, slice);
  __syncthreads();
}

// dots[i] += the warp's row i . the lane's partner. A warp without rows only helps to copy.
template <typename Rows, int kSlices>
__device__ void add_dots(float (&dots)[kWarpRows], const float (&own)[kSlices][kRows][kSlice], const Rows& partners,
                         int first, Staged& staged, bool has_rows = true) {
  for (int slice = 0; slice < kSlices && slice * kSlice < partners.size; ++slice) {
    stage_partners(staged, partners, first, slice);
    if (!has_rows) continue;
#pragma unroll 16
    for (int col = 0; col < kSlice; ++col) {
#pragma unroll
      for (int i = 0; i < kWarpRows; ++i) {
        dots[i] = fmaf(own[slice][first_of_warp() + i][col], staged[threadIdx.x % kWarp][col], dots[i]);
      }
    }
  }
}

// result[i] += the sum over lanes of weights[i] * the lane's partner
template <typename Rows, int kCols>
__device__ void add_partners(float (&result)[kWarpRows][kCols], const float (&weights)[kWarpRows], const Rows& partners,
                             int first, Staged& staged, bool has_rows = true) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int slice = 0; slice < kCols / 2; ++slice) {
    if (slice > 0 && slice * kSlice >= partners.size) break;
    stage_partners(staged, partners, first, slice);
    if (!has_rows) continue;
#pragma unroll 8
    for (int partner = 0; partner < kWarp; ++partner) {
#pragma unroll
      for (int i = 0; i < kWarpRows; ++i) {
        const float weight = __shfl_sync(kAllLanes, weights[i], partner);
        result[i][slice * 2] = fmaf(weight, staged[partner][lane], result[i][slice * 2]);
        result[i][slice * 2 + 1] = fmaf(weight, staged[partner][lane + kWarp], result[i][slice * 2 + 1]);
      }
    }
  }
}

template <typename T, template <typename> class Rows, int kCols>
__device__ void store_row(const Rows<T>& target, int position, const float (&result)[kCols], float scale) {
#pragma unroll
  for (int i = 0; i < kCols; ++i) {
    const int col = i * kWarp + threadIdx.x % kWarp;
    if (position < target.count && col < target.size) target[position][col] = static_cast<T>(result[i] * scale);
  }
}

}  // namespace partita::cuda::plain
