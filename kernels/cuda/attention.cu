// Attention in plain fp32 arithmetic, for any type and head size. Scores never reach memory: each query keeps a
// running maximum and sum over tiles of keys.
#include "kernels/cuda/attention_plain.cuh"
#include "kernels/cuda/head_bias.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

using namespace plain;
using Tile = AttentionTile<kRows>;

template <typename T, int kSlices>
__global__ void __launch_bounds__(kThreads, kSlices == 1   ? 8
                                            : kSlices == 2 ? 6
                                                           : 4) attention_kernel(const AttentionOp op) {
  __shared__ float queries[kSlices][kRows][kSlice];
  __shared__ Staged staged;
  admit_successor();
  await_predecessor();
  const Tile tile = Tile::of_block(op);
  if (tile.empty()) return;

  const HeadBias<T> bias(op.bias, tile.head);
  const HeadRows<T> keys(op.memory.keys, tile.keys, tile.head / op.heads.group, op.heads.size);
  const HeadRows<T> values(op.memory.values, tile.keys, tile.head / op.heads.group, op.heads.size);
  const int lane = threadIdx.x % kWarp;
  const int first_query = tile.first + first_of_warp();
  stage_own(queries, HeadRows<T>(op.queries, tile.queries, tile.head, op.heads.size), tile.first);

  float maximum[kWarpRows];
  float total[kWarpRows] = {};
  float result[kWarpRows][kSlices * 2] = {};
#pragma unroll
  for (int q = 0; q < kWarpRows; ++q) maximum[q] = kNoScore;

  const Range seen = tile.partners_of_any();
  for (int first_key = seen.first; first_key < seen.end; first_key += kWarp) {
    float score[kWarpRows] = {};
    add_dots(score, queries, keys, first_key, staged);
#pragma unroll
    for (int q = 0; q < kWarpRows; ++q) {
      const int query = first_query + q;
      const int key = first_key + lane;
      const float logit =
          tile.partners(query).holds(key) ? score[q] * op.heads.score_scale + bias(query, key) : -INFINITY;
      const float new_maximum = fmaxf(maximum[q], reduce_lanes(logit, Maximum()));
      const float decay = expf(maximum[q] - new_maximum);
      maximum[q] = new_maximum;
      score[q] = expf(logit - new_maximum);
      total[q] = total[q] * decay + reduce_lanes(score[q], Sum());
#pragma unroll
      for (int i = 0; i < kSlices * 2; ++i) result[q][i] *= decay;
    }
    if (op.dropout.exists()) {
#pragma unroll
      for (int q = 0; q < kWarpRows; ++q) {
        score[q] *= dropout_row(op.dropout, tile.queries, first_query + q, tile.head).factor(first_key + lane);
      }
    }
    add_partners(result, score, values, first_key, staged);
  }

#pragma unroll
  for (int q = 0; q < kWarpRows; ++q) {
    const int query = first_query + q;
    store_row(HeadRows<T>(op.output, tile.queries, tile.head, op.heads.size), query, result[q], 1 / total[q]);
    if (op.log_sums.rows > 0 && lane == 0 && query < tile.queries.count) {
      row_of<float>(op.log_sums, tile.queries.start + query)[tile.head] = maximum[q] + logf(total[q]);
    }
  }
}

}  // namespace

void attend(Queue& queue, const AttentionOp& op) {
  with_type(op.output.dtype, [&]<typename T>(T) {
    const auto kernel = op.heads.size <= kSlice       ? attention_kernel<T, 1>
                        : op.heads.size <= 2 * kSlice ? attention_kernel<T, 2>
                                                      : attention_kernel<T, kMostSlices>;
    launch_tiles<Tile>(queue, kernel, op, kThreads, HeadBias<T>::shared_bytes(op.bias), op);
  });
}

}  // namespace partita::cuda
