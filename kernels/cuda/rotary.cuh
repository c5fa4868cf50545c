// Rotary positions on a thread's values. Every kernel that turns goes through this, so all give the same bits.
#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/ops.h"

namespace partita::cuda {

struct Angle {
  __device__ static Angle of(const RotaryOp& op, float position, int pair) {
    Angle angle;
    sincosf(__fmul_rn(position, row_of<float>(op.frequencies, 0)[pair]), &angle.sine, &angle.cosine);
    return angle;
  }

  __device__ float2 turn(float x, float y) const {
    return {fmaf(x, cosine, -__fmul_rn(y, sine)), fmaf(y, cosine, __fmul_rn(x, sine))};
  }

  float sine;
  float cosine;
};

constexpr bool has_norms(const RotaryOp& op) { return op.query_norm.weight.rows > 0 || op.key_norm.weight.rows > 0; }

// Whether EightPairs can serve. With norms, a head's threads must be a power of two.
bool is_in_eights(const RotaryOp& op);

// The RMS norm of a head whose sixteen values on each of `lanes` neighbouring lanes are all of it. Returns the factor.
template <typename T>
__device__ inline float inverse_root(const Eight<T> (&runs)[2], int lanes, float epsilon) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) squares = fmaf(runs[i / 8][i % 8], runs[i / 8][i % 8], squares);
  for (int distance = lanes / 2; distance > 0; distance /= 2) squares += __shfl_xor_sync(kAllLanes, squares, distance);
  return rsqrtf(__fadd_rn(squares / static_cast<float>(16 * lanes), epsilon));
}

// A head's pairs from `first`, which lie in two runs of eight values. Making it reads only weights.
template <typename T, bool kInterleaved>
class EightPairs {
  using Bits = Run<uint32_t, sizeof(Eight<T>) / 4>;  // in which 16-bit values stay packed

 public:
  __device__ EightPairs(const RotaryOp& op, const Norm& norm, int first)
      : op_(op),
        low_(kInterleaved ? 2 * first : first),
        epsilon_(norm.epsilon),
        offset_(norm.offset),
        is_normed_(norm.weight.rows > 0) {
#pragma unroll
    for (int half = 0; half < 2; ++half) gains_[half] = load_bits(row_of<T>(norm.weight, 0) + place(half), is_normed_);
  }

  __device__ int place(int half) const {
    return low_ + half * (kInterleaved ? 8 : static_cast<int>(op_.frequencies.cols));
  }

  __device__ void load(const T* head, bool exists) {
#pragma unroll
    for (int half = 0; half < 2; ++half) runs[half] = load_bits(head + place(half), exists);
  }
  __device__ void store(T* head) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) *reinterpret_cast<Bits*>(head + place(half)) = runs[half];
  }

  // Whole warps call it. `angle_of(i)` is that of its pair i.
  template <typename AngleOf>
  __device__ void turn(AngleOf angle_of) {
    auto& values = reinterpret_cast<Eight<T>(&)[2]>(runs);
    const auto& gains = reinterpret_cast<const Eight<T>(&)[2]>(gains_);
    const float inverse =
        has_norms(op_) ? inverse_root(values, static_cast<int>(op_.frequencies.cols) / 8, epsilon_) : 1;
    const auto read = [&](int i) {
      const float value = values[i / 8][i % 8];
      return is_normed_ ? __fmul_rn(value * (op_.factor * inverse), gains[i / 8][i % 8] + offset_)
                        : __fmul_rn(value, op_.factor);
    };
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int x = kInterleaved ? 2 * i : i;
      const int y = kInterleaved ? x + 1 : x + 8;
      const float2 turned = angle_of(i).turn(read(x), read(y));
      values[x / 8].values[x % 8] = static_cast<T>(turned.x);
      values[y / 8].values[y % 8] = static_cast<T>(turned.y);
    }
  }

  Bits runs[2];

 private:
  __device__ static Bits load_bits(const T* source, bool exists) {
    return exists ? *reinterpret_cast<const Bits*>(source) : Bits();
  }

  const RotaryOp& op_;
  int low_;
  float epsilon_;
  float offset_;
  bool is_normed_;
  Bits gains_[2];
};

}  // namespace partita::cuda
