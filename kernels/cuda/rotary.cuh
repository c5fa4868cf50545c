// Rotary positions on a thread's values. Every kernel that turns goes through this, so all give the same bits.
#pragma once

#include <numbers>

#include "kernels/cuda/elementwise.cuh"
#include "kernels/ops.h"

namespace partita::cuda {

struct Angle {
  // For values of type T. With whole turns taken off, the hardware's sine is within 1e-6, which is enough for 16 bits.
  template <typename T>
  __device__ static Angle of(float position, float frequency) {
    constexpr double kTurn = 2 * std::numbers::pi;
    constexpr auto kRoughTurn = static_cast<float>(kTurn);
    const float whole = __fmul_rn(position, frequency);
    Angle angle;
    if constexpr (std::is_same_v<T, float>) {
      sincosf(whole, &angle.sine, &angle.cosine);
    } else {
      const float turns = rintf(__fmul_rn(whole, 1 / kRoughTurn));
      const float rest = fmaf(turns, static_cast<float>(kRoughTurn - kTurn), fmaf(turns, -kRoughTurn, whole));
      __sincosf(rest, &angle.sine, &angle.cosine);
    }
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

template <typename T>
__device__ inline float sum_of_squares(const Eight<T> (&runs)[2]) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) squares = fmaf(runs[i / 8][i % 8], runs[i / 8][i % 8], squares);
  return squares;
}

// The factor of an RMS norm.
__device__ inline float inverse_root(float squares, int count, float epsilon) {
  return rsqrtf(__fadd_rn(squares / static_cast<float>(count), epsilon));
}

// That of a head whose sixteen values on each of `lanes` neighbouring lanes are all of it.
template <typename T>
__device__ inline float inverse_root(const Eight<T> (&runs)[2], int lanes, float epsilon) {
  float squares = sum_of_squares(runs);
  for (int distance = lanes / 2; distance > 0; distance /= 2) squares += __shfl_xor_sync(kAllLanes, squares, distance);
  return inverse_root(squares, 16 * lanes, epsilon);
}

// Multiplies each of sixteen values by `scale` and `gain_of(i)`, and turns each of their pairs by `angle_of(pair)`.
template <bool kInterleaved, typename T, typename GainOf, typename AngleOf>
__device__ inline void turn_pairs(Eight<T> (&values)[2], float scale, GainOf gain_of, AngleOf angle_of) {
  const auto read = [&](int i) { return __fmul_rn(__fmul_rn(values[i / 8][i % 8], scale), gain_of(i)); };
  Eight<float> turned[2];
#pragma unroll
  for (int pair = 0; pair < 8; ++pair) {
    const int x = kInterleaved ? 2 * pair : pair;
    const int y = kInterleaved ? x + 1 : x + 8;
    const float2 both = angle_of(pair).turn(read(x), read(y));
    turned[x / 8].values[x % 8] = both.x;
    turned[y / 8].values[y % 8] = both.y;
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) values[half] = rounded<T>(turned[half]);
}

// To an aligned place. The compiler may cut a plain assignment into words.
template <typename T>
__device__ inline void store_whole(T* target, const Eight<T>& values) {
#pragma unroll
  for (int i = 0; i < sizeof(values) / sizeof(uint4); ++i)
    __stwb(reinterpret_cast<uint4*>(target) + i, reinterpret_cast<const uint4*>(&values)[i]);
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
    for (int half = 0; half < 2; ++half) store_whole(head + place(half), reinterpret_cast<const Eight<T>&>(runs[half]));
  }

  // Whole warps call it. `angle_of(i)` is that of its pair i.
  template <typename AngleOf>
  __device__ void turn(AngleOf angle_of) {
    auto& values = reinterpret_cast<Eight<T>(&)[2]>(runs);
    const auto& gains = reinterpret_cast<const Eight<T>(&)[2]>(gains_);
    const float inverse =
        has_norms(op_) ? inverse_root(values, static_cast<int>(op_.frequencies.cols) / 8, epsilon_) : 1;
    turn_pairs<kInterleaved>(
        values, is_normed_ ? op_.factor * inverse : op_.factor,
        [&](int i) { return is_normed_ ? gains[i / 8][i % 8] + offset_ : 1; }, angle_of);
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
