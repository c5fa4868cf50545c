// LoRA's terms, added to a matmul's sums on tensor cores. Every kernel that does so uses this, and so gives the same
// bits.
#pragma once

#include "core/weight_ops.h"
#include "kernels/cuda/common.cuh"

namespace partita::cuda {

// Four 16-bit values of a row from `first` on, with zeros outside the matrix. `load` reads a value of either size.
template <bool kAligned, typename Load>
__device__ inline uint2 load_four(const Tensor& matrix, int row, int first, Load load) {
  const int count =
      static_cast<unsigned>(row) < static_cast<unsigned>(matrix.rows) ? static_cast<int>(matrix.cols) - first : 0;
  const uint16_t* values = row_of<uint16_t>(matrix, row) + first;
  if constexpr (kAligned) return count > 0 ? load(reinterpret_cast<const uint2*>(values)) : uint2();
  const auto at = [&](int i) -> uint32_t { return i < count ? load(values + i) : 0; };
  return {at(0) | at(1) << 16, at(2) | at(3) << 16};
}

// Whether every row of every term can be read four values at a time.
inline bool is_in_fours(const LowRank& low_rank) {
  for (int i = 0; i < low_rank.count; ++i) {
    for (const Tensor& matrix : {low_rank.terms[i].reduced, low_rank.terms[i].weight}) {
      if ((reinterpret_cast<uintptr_t>(matrix.data) / 2 | matrix.stride | matrix.cols) % 4 != 0) return false;
    }
  }
  return true;
}

// A whole warp asks for the weights of `count` columns from `col`, as far as the first-level cache is likely to keep
// them.
__device__ inline void prefetch_low_rank(const LowRank& low_rank, int col, int count) {
#pragma unroll 1
  for (int index = 0; index < low_rank.count; ++index) {
    const LowRank::Term& term = low_rank.terms[index];
    const int first = max(col - term.first_col, 0);
    const int rows = min(col + count - term.first_col, static_cast<int>(term.weight.rows)) - first;
    const int values = min(rows * static_cast<int>(term.weight.cols), 4096);
    for (int place = threadIdx.x % kWarp * 16; place < values; place += kWarp * 16) {
      asm volatile("prefetch.global.L1 [%0];" ::"l"(row_of<uint16_t>(term.weight, first) + place));
    }
  }
}

// A whole warp adds the terms to 16 rows and 8 * kGroups columns from (`row`, `col`). sums[4 * j + i] is mma's sums[i]
// for the columns of group j. A sum goes on through the rank, sixteen terms at a time.
template <typename T, int kGroups, bool kAligned>
__device__ inline void add_low_rank(float* sums, const LowRank& low_rank, int row, int col) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll 1
  for (int index = 0; index < low_rank.count; ++index) {
    const LowRank::Term& term = low_rank.terms[index];
    const int own = col - term.first_col;
    if (own <= -8 * kGroups || own >= term.weight.rows) continue;
    const auto scaled = [&](uint32_t bits) {
      const float2 pair = unpack<T>(bits);
      return pack<T>(pair.x * term.scale, pair.y * term.scale);
    };
#pragma unroll 1
    for (int done = 0; done < term.weight.cols; done += 16) {
      // A lane takes four neighbouring terms of both factors, in place of mma's two pairs.
      const int first = done + lane % 4 * 4;
      // The first-level cache may hold an earlier layer's reduced input.
      const auto afresh = [](const auto* place) { return __ldcg(place); };
      const uint2 upper = load_four<kAligned>(term.reduced, row + lane / 4, first, afresh);
      const uint2 lower = load_four<kAligned>(term.reduced, row + lane / 4 + 8, first, afresh);
      const uint4 left{scaled(upper.x), scaled(lower.x), scaled(upper.y), scaled(lower.y)};
#pragma unroll
      for (int j = 0; j < kGroups; ++j) {
        if (j % 4 == 0) __syncwarp();  // more loads at a time would not fit in registers
        const uint2 right =
            load_four<kAligned>(term.weight, own + 8 * j + lane / 4, first, [](const auto* place) { return *place; });
        float four[4]{sums[4 * j], sums[4 * j + 1], sums[4 * j + 2], sums[4 * j + 3]};
        mma<T>(four, left.x, left.y, left.z, left.w, right.x, right.y);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[4 * j + i] = four[i];
      }
    }
  }
}

}  // namespace partita::cuda
