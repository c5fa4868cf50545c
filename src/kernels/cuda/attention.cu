// Attention in plain fp32 arithmetic, for any type and head size. Scores never reach memory: each query keeps a
// running maximum and sum over tiles of keys. A lane owns one key for the scores, then some columns of the result.
#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/head_bias.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWarpQueries = 4;
constexpr int kQueries = kWarps * kWarpQueries;
constexpr int kKeys = kWarp;
constexpr int kSlice = 64;  // columns of a head staged at a time

template <typename T, int kRows, int kStride>
__device__ void stage(float (&target)[kRows][kStride], const T* source, int64_t stride, int rows, int cols) {
  for (int i = threadIdx.x; i < kRows * kSlice; i += kThreads) {
    const int row = i / kSlice;
    const int col = i % kSlice;
    target[row][col] = row < rows && col < cols ? static_cast<float>(source[row * stride + col]) : 0;
  }
}

template <typename T, int kSlices>
__global__ void __launch_bounds__(kThreads) attention_kernel(const AttentionOp op) {
  __shared__ float queries[kSlices][kQueries][kSlice];
  __shared__ float staged[kKeys][kSlice + 1];
  admit_successor();
  const HeadBias<T> bias(op.bias, blockIdx.y);
  await_predecessor();
  const AttentionTile<T, kQueries> tile(op);
  if (tile.empty()) return;

  const int lane = threadIdx.x % kWarp;
  const int first_own = threadIdx.x / kWarp * kWarpQueries;
  for (int slice = 0; slice < kSlices; ++slice) {
    stage(queries[slice], tile.queries + tile.first_query * op.queries.stride + slice * kSlice, op.queries.stride,
          tile.query_count - tile.first_query, op.heads.size - slice * kSlice);
  }
  const auto stage_keys = [&](const T* source, int64_t stride, int first_key, int slice) {
    __syncthreads();
    stage(staged, source + first_key * stride + slice * kSlice, stride, tile.key_count - first_key,
          op.heads.size - slice * kSlice);
    __syncthreads();
  };

  float maximum[kWarpQueries];
  float total[kWarpQueries] = {};
  float result[kWarpQueries][kSlices * 2] = {};
#pragma unroll
  for (int q = 0; q < kWarpQueries; ++q) maximum[q] = kNoScore;

  for (int first_key = tile.first_key; first_key < tile.key_count; first_key += kKeys) {
    float score[kWarpQueries] = {};
    for (int slice = 0; slice < kSlices; ++slice) {
      stage_keys(tile.keys, op.memory.keys.stride, first_key, slice);
#pragma unroll 16
      for (int col = 0; col < kSlice; ++col) {
#pragma unroll
        for (int q = 0; q < kWarpQueries; ++q) score[q] += queries[slice][first_own + q][col] * staged[lane][col];
      }
    }
#pragma unroll
    for (int q = 0; q < kWarpQueries; ++q) {
      const int query = tile.first_query + first_own + q;
      const int key = first_key + lane;
      const float logit = tile.sees(query, key) ? score[q] * op.heads.score_scale + bias(query, key) : -INFINITY;
      const float new_maximum = fmaxf(maximum[q], reduce_lanes(logit, Maximum()));
      const float decay = expf(maximum[q] - new_maximum);
      maximum[q] = new_maximum;
      score[q] = expf(logit - new_maximum);
      total[q] = total[q] * decay + reduce_lanes(score[q], Sum());
#pragma unroll
      for (int i = 0; i < kSlices * 2; ++i) result[q][i] *= decay;
    }
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      stage_keys(tile.values, op.memory.values.stride, first_key, slice);
#pragma unroll 8
      for (int key = 0; key < kKeys; ++key) {
#pragma unroll
        for (int q = 0; q < kWarpQueries; ++q) {
          const float weight = __shfl_sync(kAllLanes, score[q], key);
          result[q][slice * 2] += weight * staged[key][lane];
          result[q][slice * 2 + 1] += weight * staged[key][lane + kWarp];
        }
      }
    }
  }

#pragma unroll
  for (int q = 0; q < kWarpQueries; ++q) {
    const int query = tile.first_query + first_own + q;
#pragma unroll
    for (int i = 0; i < kSlices * 2; ++i) {
      const int col = i * kWarp + lane;
      if (query < tile.query_count && col < op.heads.size) {
        tile.output[query * op.output.stride + col] = static_cast<T>(result[q][i] / total[q]);
      }
    }
  }
}

}  // namespace

void attend(Queue& queue, const AttentionOp& op) {
  static_assert(Heads::kLargestSize == 4 * kSlice);
  with_type(op.output.dtype, [&]<typename T>(T) {
    const auto kernel = op.heads.size <= kSlice       ? attention_kernel<T, 1>
                        : op.heads.size <= 2 * kSlice ? attention_kernel<T, 2>
                                                      : attention_kernel<T, 4>;
    launch(queue, kernel, AttentionTile<T, kQueries>::grid(op), kThreads, HeadBias<T>::shared_bytes(op.bias), op);
  });
}

}  // namespace partita::cuda
