#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/ops.h"

namespace partita::cuda {

// One head's bias. The part by distance is in the block's dynamic shared memory: a single zero if there is none.
// It reads only weights, and may be used after the next __syncthreads.
template <typename T>
class HeadBias {
 public:
  static constexpr size_t shared_bytes(const PositionBias& bias) {
    return (2 * bias.max_distance() + 1) * sizeof(float);
  }

  __device__ HeadBias(const PositionBias& bias, int head)
      : reach_(bias.bucket.rows / 2),
        by_key_(row_of<float>(bias.by_key, head)),
        head_stride_(static_cast<int>(bias.by_key.stride)) {
    extern __shared__ float by_distance[];
    if (bias.table.rows == 0 && threadIdx.x == 0) by_distance[0] = 0;
    // A thread's loads overlap.
    constexpr int kInFlight = 4;
#pragma unroll 1
    for (int first = threadIdx.x; bias.table.rows > 0 && first <= 2 * reach_; first += kInFlight * blockDim.x) {
      const auto place_of = [&](int i) { return min(first + i * static_cast<int>(blockDim.x), 2 * reach_); };
      T values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        values[i] = row_of<T>(bias.table, *row_of<int32_t>(bias.bucket, place_of(i)))[head];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) by_distance[place_of(i)] = static_cast<float>(values[i]);
    }
    centre_ = by_distance + reach_;
  }

  __device__ bool is_by_key() const { return by_key_ != nullptr; }
  __device__ bool is_by_distance() const { return reach_ > 0; }
  __device__ bool exists() const { return is_by_key() || is_by_distance(); }
  // For the head that is `heads_further` after this one.
  __device__ float of_key(int key, int heads_further = 0) const { return by_key_[heads_further * head_stride_ + key]; }
  __device__ float of_distance(int distance) const { return centre_[min(max(distance, -reach_), reach_)]; }
  __device__ float operator()(int query, int key, int heads_further = 0) const {
    return is_by_key() ? of_key(key, heads_further) : of_distance(key - query);
  }

 private:
  int reach_;
  const float* by_key_;
  int head_stride_;
  const float* centre_;
};

// A score from a dot product, in plain fp32 arithmetic.
__device__ inline float plain_score(float dot, const Heads& heads, float bias) {
  const float score = fmaf(dot, heads.score_scale, bias);
  return heads.cap > 0 ? __fmul_rn(heads.cap, tanhf(score / heads.cap)) : score;
}

// Heads::cap on tensor cores, whose scores are not scaled yet.
class ScoreCap {
 public:
  __device__ ScoreCap(float cap, float inverse_scale) {
    limit_ = __fmul_rn(cap, inverse_scale);
    slope_ = __fdividef(2 * kLog2E, limit_);
  }

  __device__ float operator()(float score) const {
    return fmaf(-2 * limit_, reciprocal(__fadd_rn(1, power_of_two(__fmul_rn(score, slope_)))), limit_);
  }

  // The derivative, from the weight that the score came to and its softmax's log_sum in base 2. Backward has no
  // registers to keep the scores in. It is finite where the weight is 0.
  __device__ static float slope_at(float weight, float log_sum, float cap) {
    const float share = fmaxf((__log2f(weight) + log_sum) * __fdividef(1 / kLog2E, cap), -1);
    return 1 - share * share;
  }

 private:
  float limit_;
  float slope_;
};

}  // namespace partita::cuda
