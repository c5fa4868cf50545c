// Attention in plain fp32 arithmetic, for any type and head size. Scores never reach memory: each query keeps a
// running maximum and sum over tiles of keys, which start at multiples of 32.
#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/attention_plain.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

using namespace plain;

// A warp's queries over some keys.
template <int kCols>
struct WarpResults {
  // Turns the lanes' scores into weights, and brings the sums so far to the same maximum.
  __device__ float fold(int q, float score) {
    SoftmaxState& state = states[q];
    const float maximum = fmaxf(state.maximum, reduce_lanes(score, Maximum()));
    const float decay = power_of_two(__fmul_rn(state.maximum - maximum, kLog2E));
    const float weight = power_of_two(__fmul_rn(score - maximum, kLog2E));
    state = {maximum, fmaf(state.total, decay, reduce_lanes(weight, Sum()))};
#pragma unroll
    for (float& sum : sums[q]) sum = __fmul_rn(sum, decay);
    return weight;
  }

  __device__ void append(const WarpResults& later) {
#pragma unroll
    for (int q = 0; q < kWarpRows; ++q) {
      const SoftmaxState::Merge merge = states[q].append(later.states[q], kLog2E);
#pragma unroll
      for (int i = 0; i < kCols; ++i) sums[q][i] = merge(sums[q][i], later.sums[q][i]);
    }
  }

  float sums[kWarpRows][kCols] = {};
  SoftmaxState states[kWarpRows];
};

template <typename T, int kSlices, typename Op, typename Block>
__device__ inline void attend_rows(const Op& op, const Block& block, const HeadBias<T>& bias) {
  constexpr bool kIsWhole = std::is_same_v<Op, AttentionOp>;
  __shared__ float queries[kSlices][kRows][kSlice];
  __shared__ Staged staged;
  const int lane = threadIdx.x % kWarp;
  const bool has_rows = first_of_warp() < block.row_count();
  Query own[kWarpRows];
#pragma unroll
  for (int q = 0; q < kWarpRows; ++q) own[q] = block.query(first_of_warp() + q);
  stage_own(queries, block.template own_rows<T>(op.queries), 0);

  WarpResults<2 * kSlices> results;
  const Range seen = block.partners_of_any();
  for (int first_key = seen.first / kWarp * kWarp; first_key < seen.end;) {
    WarpResults<2 * kSlices> segment;
    for (const int end = min(seen.end, (first_key / kSegmentKeys + 1) * kSegmentKeys); first_key < end;
         first_key += kWarp) {
      const int key = first_key + lane;
      float scores[kWarpRows] = {};
      add_dots(scores, queries, block.template memory_rows<T>(false), first_key, staged, has_rows);
#pragma unroll
      for (int q = 0; q < kWarpRows; ++q) {
        const int position = own[q].position;
        scores[q] =
            segment.fold(q, block.partners(position).holds(key)
                                ? plain_score(scores[q], op.heads, bias(position, key, own[q].head - block.head))
                                : -INFINITY);
        if constexpr (kIsWhole) {
          if (op.dropout.exists())
            scores[q] *= dropout_row(op.dropout, block.queries, position, block.head).factor(key);
        }
      }
      add_partners(segment.sums, scores, block.template memory_rows<T>(true), first_key, staged, has_rows);
    }
    results.append(segment);
  }

#pragma unroll
  for (int q = 0; q < kWarpRows; ++q) {
    if (!own[q].exists) continue;
    SoftmaxState& state = results.states[q];
    if (float* const partial = block.partial_of(own[q])) {
#pragma unroll
      for (int i = 0; i < 2 * kSlices; ++i) {
        if (i * kWarp + lane < op.heads.size) partial[i * kWarp + lane] = results.sums[q][i];
      }
      if (lane < 2) partial[op.heads.size + lane] = lane == 0 ? state.maximum : state.total;
      continue;
    }
    store_row(block.template own_rows<T>(op.output), first_of_warp() + q, results.sums[q],
              state.finish<T>(op.bias, own[q].head, kLog2E));
    if constexpr (kIsWhole) {
      if (op.log_sums.rows > 0 && lane == 0)
        row_of<float>(op.log_sums, own[q].token)[block.head] = state.maximum + logf(state.total);
    }
  }
}

template <typename T, int kSlices, typename Op>
__global__ void __launch_bounds__(kThreads, kSlices == 1   ? 5
                                            : kSlices == 2 ? 4
                                                           : 3) attention_kernel(const __grid_constant__ Op op) {
  admit_successor();
  for_each_block<T, kRows>(op, [&](const auto& block, const HeadBias<T>& bias) {
    await_predecessor();
    if constexpr (std::is_same_v<Op, CachedAttentionOp>) block.template store_fresh_key<T>();
    attend_rows<T, kSlices>(op, block, bias);
  });
}

// 16-bit heads come here only in odd sizes or on small GPUs, so one kernel serves them all.
template <typename Op>
void attend_plainly(Queue& queue, const Op& op) {
  with_type(op.output.dtype, [&]<typename T>(T) {
    auto kernel = attention_kernel<T, kMostSlices, Op>;
    if constexpr (std::is_same_v<T, float>) {
      if (op.heads.size <= 2 * kSlice)
        kernel = op.heads.size <= kSlice ? attention_kernel<T, 1, Op> : attention_kernel<T, 2, Op>;
    }
    launch_blocks<kRows>(queue, kernel, op, kThreads, HeadBias<T>::shared_bytes(op.bias));
  });
}

}  // namespace

void attend(Queue& queue, const AttentionOp& op) { attend_plainly(queue, op); }

void attend(Queue& queue, const CachedAttentionOp& op) {
  if (!try_attend_decoded_in_fp32(queue, op)) attend_plainly(queue, op);
  merge_partials(queue, op, /*unit=*/kLog2E);
}

}  // namespace partita::cuda
