// What Hopper's kernels for long sequences share. In each, one warp has the copy engine bring panels, and the
// warpgroups before it only multiply.
#pragma once

#include "kernels/attention_scratch.h"
#include "kernels/cuda/attention_panels.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/tensor_maps.cuh"

namespace partita::cuda::warpgroup {

// Shorter sequences would leave too many of a block's rows empty.
inline bool suits_hopper(const Gpu& gpu, const AttentionOp& op) {
  return gpu.has_wgmma() && op.output.dtype != DType::f32 && op.heads.size % 8 == 0 && !op.dropout.exists() &&
         op.bias.table.empty() && op.bias.by_key.empty() &&
         op.queries.rows >= AttentionScratch::kLongSequence * op.query_sequences.count &&
         all_aligned(op.queries, op.memory.keys, op.memory.values, op.output);
}

// As (column, head, row), for boxes of one panel's width. What lies past a head's end is copied as zeros.
inline CUtensorMap map_of_heads(const Tensor& all, int size, int box_rows) {
  return map_of<3>(all, {size, all.cols / size, all.rows}, {size * size_of(all.dtype), all.stride * size_of(all.dtype)},
                   {kSide, 1, box_rows});
}

// How many heads of keys blocks should work on at a time, for `bytes` of each position of one to stay in the cache.
inline unsigned count_cached_heads(const Sequences& sequences, int64_t bytes) {
  constexpr int64_t kCachedBytes = int64_t{32} << 20;
  return static_cast<unsigned>(std::max<int64_t>(kCachedBytes / (sequences.longest * bytes), 1));
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A head's rows from `row`, as many as the map's box has, with its panels `panels_apart`.
template <int kPanels>
__device__ inline void copy_head(Panel* target, uint32_t barrier, const CUtensorMap& map, int head, int row,
                                 int panels_apart = 1) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel)
    hopper::copy_box(shared_address(target + panel * panels_apart), barrier, map, {panel * kSide, head, row});
}

// Writes one of a thread's rows, unless `row` is null.
template <typename T>
__device__ inline void store_row(T* row, int size, const Sums& sums, int half, float scale) {
#pragma unroll
  for (int first = 0; first < kSide; first += kQuadCols) {
    const uint4 values =
        to_neighbours(pack_row<T>(sums, half, first, [&](float sum, int /*col*/) { return sum * scale; }));
    if (const int col = first + threadIdx.x % 4 * 8; row != nullptr && col < size)
      *reinterpret_cast<uint4*>(row + col) = values;
  }
}

// Writes a thread's two rows, of which the upper is at `position`.
template <typename T, int kPanels>
__device__ inline void store_head(const HeadRows<T>& target, int position, const Sums* sums, float2 scales) {
#pragma unroll
  for (int i = 0; i < 2 * kPanels; ++i) {
    const int own = position + i % 2 * 8;
    store_row(own < target.count ? target[own] + i / 2 * kSide : nullptr, target.size - i / 2 * kSide, sums[i / 2],
              i % 2, i % 2 == 0 ? scales.x : scales.y);
  }
}

#endif

}  // namespace partita::cuda::warpgroup
