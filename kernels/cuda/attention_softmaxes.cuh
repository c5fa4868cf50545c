// The softmaxes of a step's queries, for a pass over keys on Hopper. There a row of the scores is a key, and a column
// is a query.
#pragma once

#include "kernels/cuda/attention_gradient.cuh"
#include "kernels/cuda/attention_hopper.cuh"

namespace partita::cuda::warpgroup {

// A query past the sequence's end gets weights of zero.
__device__ inline Softmax read_softmax(const BackwardPass& pass, const SequenceRows& queries, int head, int query) {
  return query < queries.count ? pass.softmaxes_of(queries, head)[query] : Softmax{INFINITY, 0};
}

// One value for each of 64 columns, in shared memory. A thread reads those of its own columns four at a time.
class ColumnValues {
 public:
  __device__ void set(int col, float value) {
    reinterpret_cast<float*>(&fours_[col / 16][col / 2 % 4])[col / 8 % 2 * 2 + col % 2] = value;
  }

  // Calls `body(i, value)` for each of a thread's sums.
  template <typename Body>
  __device__ void for_each(Body body) const {
#pragma unroll
    for (int first = 0; first < Sums::kCount; first += 8) {
      const float4 four = fours_[first / 8][threadIdx.x % 4];
      const float values[]{four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) body(first + i, values[i / 4 * 2 + i % 2]);
    }
  }

 private:
  float4 fours_[kSide / 16][4];
};

template <int kParts>
struct ColumnSoftmaxes {
  using OfLane = Softmax[kParts * kSide / kWarp];

  // A warp reads them while it waits for their room, and then sets them.
  __device__ static void read(OfLane& own, const BackwardPass& pass, const SequenceRows& queries, int head, int first) {
#pragma unroll
    for (int i = 0; i < kParts * kSide / kWarp; ++i)
      own[i] = read_softmax(pass, queries, head, first + i * kWarp + threadIdx.x % kWarp);
  }

  __device__ void set(const OfLane& own) {
#pragma unroll
    for (int i = 0; i < kParts * kSide / kWarp; ++i) {
      log_sums[i / 2].set(i % 2 * kWarp + threadIdx.x % kWarp, own[i].log_sum);
      mean_gradients[i / 2].set(i % 2 * kWarp + threadIdx.x % kWarp, own[i].mean_gradient);
    }
    __syncwarp();
  }

  ColumnValues log_sums[kParts];
  ColumnValues mean_gradients[kParts];
};

}  // namespace partita::cuda::warpgroup
