// 16-bit attention on tensor cores. A warp owns 16 queries; their scores for a tile of keys stay in registers, where
// the first product leaves them in the layout that the second one reads (see `mma`).
#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/head_bias.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 4 * kWarp;
constexpr int kQueries = 64;
constexpr int kKeys = 64;
constexpr int kPadding = 8;  // puts the eight rows of a matrix load on different banks

// Starts copying a tile into shared memory, with zeros past `rows` and `cols`.
template <typename T, int kStride>
__device__ void start_staging(T (&target)[kKeys][kStride], const T* source, int64_t stride, int rows, int cols) {
  constexpr int kPieces = (kStride - kPadding) / 8;
#pragma unroll
  for (int i = 0; i < kKeys * kPieces / kThreads; ++i) {
    const int row = (i * kThreads + threadIdx.x) / kPieces;
    const int col = threadIdx.x % kPieces * 8;
    const bool inside = row < rows && col < cols;
    const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(&target[row][col]));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address),
                 "l"(inside ? source + row * stride + col : source), "r"(inside ? 16 : 0)
                 : "memory");
  }
}

__device__ inline void finish_staging() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// Four 8 x 8 matrices; lane i names row i % 8 of matrix i / 8.
template <bool kTranspose>
__device__ inline uint4 load_matrices(const void* row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  uint4 bits;
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "r"(address)
                 : "memory");
  }
  return bits;
}

template <typename T, int kSize>
__global__ void __launch_bounds__(kThreads) attention_mma_kernel(const AttentionOp op) {
  __shared__ alignas(16) T keys[kKeys][kSize + kPadding];
  __shared__ alignas(16) T values[kKeys][kSize + kPadding];
  admit_successor();
  await_predecessor();
  const auto tile = AttentionTile<kQueries>::of_block(op);
  if (tile.empty()) return;

  const HeadBias<T> bias(op.bias, tile.head);
  const auto own = [&](const Tensor& all) { return HeadRows<T>(all, tile.queries, tile.head, op.heads.size).data; };
  const auto memory = [&](const Tensor& all) {
    return HeadRows<T>(all, tile.keys, tile.head / op.heads.group, op.heads.size).data;
  };
  const Range seen = tile.partners_of_any(tile.first, kQueries);

  const int lane = threadIdx.x % kWarp;
  const int pair = lane % 4 * 2;
  const int size = op.heads.size;
  const int low_query = tile.first + threadIdx.x / kWarp * 16 + lane / 4;  // the lane's other is 8 further

  start_staging(keys, memory(op.memory.keys) + seen.first * op.memory.keys.stride, op.memory.keys.stride,
                seen.end - seen.first, size);
  uint32_t queries[kSize / 16][4];
#pragma unroll
  for (int step = 0; step < kSize / 16; ++step) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int query = low_query + i % 2 * 8;
      const int col = step * 16 + i / 2 * 8 + pair;
      const bool inside = query < tile.queries.count && col < size;
      queries[step][i] =
          inside ? *reinterpret_cast<const uint32_t*>(own(op.queries) + query * op.queries.stride + col) : 0;
    }
  }

  float maximum[2] = {kNoScore, kNoScore};
  float total[2] = {};
  float result[kSize / 8][4] = {};
  for (int first_key = seen.first; first_key < seen.end; first_key += kKeys) {
    const int keys_left = seen.end - first_key;
    finish_staging();
    start_staging(values, memory(op.memory.values) + first_key * op.memory.values.stride, op.memory.values.stride,
                  keys_left, size);

    float scores[kKeys / 8][4] = {};
#pragma unroll
    for (int n = 0; n < kKeys / 8; ++n) {
#pragma unroll
      for (int step = 0; step < kSize / 16; step += 2) {
        const uint4 key = load_matrices<false>(&keys[n * 8 + lane % 8][step * 16 + lane / 8 * 8]);
        const uint32_t* query = queries[step];
        mma<T>(scores[n], query[0], query[1], query[2], query[3], key.x, key.y);
        query = queries[step + 1];
        mma<T>(scores[n], query[0], query[1], query[2], query[3], key.z, key.w);
      }
    }

    const bool is_plain = !bias.exists() && tile.partners_of_all(tile.first, kQueries).covers(first_key, kKeys);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = low_query + half * 8;
      float new_maximum = maximum[half];
      const auto adjust_scores = [&](auto adjust) {
#pragma unroll
        for (int i = 0; i < kKeys / 4; ++i) {
          float& score = scores[i / 2][half * 2 + i % 2];
          score = adjust(score * op.heads.score_scale, first_key + i / 2 * 8 + pair + i % 2);
          new_maximum = fmaxf(new_maximum, score);
        }
      };
      if (is_plain) {
        adjust_scores([](float score, int) { return score; });
      } else {
        adjust_scores([&](float score, int key) {
          return tile.partners(query).holds(key) ? score + bias(query, key) : -INFINITY;
        });
      }
      new_maximum = reduce_lanes<4>(new_maximum, Maximum());
      const float decay = __expf(maximum[half] - new_maximum);
      maximum[half] = new_maximum;
      total[half] *= decay;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[i / 2][half * 2 + i % 2];
        score = __expf(score - new_maximum);
        total[half] += score;
      }
#pragma unroll
      for (int i = 0; i < kSize / 4; ++i) result[i / 2][half * 2 + i % 2] *= decay;
    }

    finish_staging();
    if (keys_left > kKeys) {
      start_staging(keys, memory(op.memory.keys) + (first_key + kKeys) * op.memory.keys.stride, op.memory.keys.stride,
                    keys_left - kKeys, size);
    }
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      const float* left = scores[step * 2];
      const float* right = scores[step * 2 + 1];
      const uint32_t weights[4] = {pack<T>(left[0], left[1]), pack<T>(left[2], left[3]), pack<T>(right[0], right[1]),
                                   pack<T>(right[2], right[3])};
#pragma unroll
      for (int n = 0; n < kSize / 8; n += 2) {
        const uint4 value = load_matrices<true>(&values[step * 16 + lane % 16][n * 8 + lane / 16 * 8]);
        mma<T>(result[n], weights[0], weights[1], weights[2], weights[3], value.x, value.y);
        mma<T>(result[n + 1], weights[0], weights[1], weights[2], weights[3], value.z, value.w);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = low_query + half * 8;
    const float scale = 1 / reduce_lanes<4>(total[half], Sum());
#pragma unroll
    for (int n = 0; n < kSize / 8; ++n) {
      if (query < tile.queries.count && n * 8 < size) {
        *reinterpret_cast<uint32_t*>(own(op.output) + query * op.output.stride + n * 8 + pair) =
            pack<T>(result[n][half * 2] * scale, result[n][half * 2 + 1] * scale);
      }
    }
  }
}

}  // namespace

bool try_attend_on_tensor_cores(Queue& queue, const AttentionOp& op) {
  if (op.dropout.exists() || !op.log_sums.empty() || op.output.dtype == DType::f32 || op.heads.size % 8 != 0 ||
      op.heads.size > 128 || !rows_aligned(op.queries) || !rows_aligned(op.memory.keys) ||
      !rows_aligned(op.memory.values) || !rows_aligned(op.output)) {
    return false;
  }
  with_narrow_type(op.output.dtype, [&]<typename T>(T) {
    launch(queue, op.heads.size <= 64 ? attention_mma_kernel<T, 64> : attention_mma_kernel<T, 128>,
           AttentionTile<kQueries>::grid(op), kThreads, HeadBias<T>::shared_bytes(op.bias), op);
  });
  return true;
}

}  // namespace partita::cuda
