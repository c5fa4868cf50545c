// The running sums of forward attention on tensor cores. Kernels that share them give the same bits.
#pragma once

#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/attention_panels.cuh"

namespace partita::cuda::warpgroup {

// What brings the sums of a thread's two queries to new maxima.
struct Decay {
  template <int kPanels>
  __device__ void apply(Sums (&sums)[kPanels]) const {
    if (!is_needed) return;
#pragma unroll
    for (int i = 0; i < kPanels * Sums::kCount; ++i) sums[i / Sums::kCount][i % Sums::kCount] *= factors[Sums::half(i)];
  }

  bool is_needed;  // by any query of the warp; the others' factors are 1
  float factors[2] = {1, 1};
};

// Those of a thread's two queries, in base 2.
struct SoftmaxStates {
  // Turns scores into weights. Totals are of this thread's columns.
  __device__ Decay weigh(Sums& scores, float scale) {
    float largest[2] = {scores[0], scores[2]};
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) largest[Sums::half(i)] = fmaxf(largest[Sums::half(i)], scores[i]);
    const auto must_rise = [&](int half) { return halves[half].must_rise_for(__fmul_rn(largest[half], scale)); };
    Decay decay{__any_sync(kAllLanes, must_rise(0) || must_rise(1)) != 0};
    if (decay.is_needed) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        decay.factors[half] = halves[half].raise_to(__fmul_rn(reduce_lanes<4>(largest[half], Maximum()), scale));
    }
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) scores[i] = halves[Sums::half(i)].weigh(scores[i], scale);
    return decay;
  }

  __device__ void end_segment() {
#pragma unroll
    for (SoftmaxState& state : halves) state.total = reduce_lanes<4>(state.total, Sum());
  }

  SoftmaxState halves[2];
};

// A thread's two queries over some keys.
template <int kPanels>
struct Results {
  Sums sums[kPanels] = {};
  SoftmaxStates states;
};

// The results of the segments so far. They are used once a segment, so they wait in memory unless registers are spare.
template <int kPanels, bool kInRegisters = false>
class EarlierSegments {
 public:
  // Merging with nothing changes no bit, and registers cost least if there is only the one case.
  __device__ EarlierSegments() {
    if constexpr (kInRegisters) {
#pragma unroll
      for (int i = 0; i < kFours; ++i) kept_[i] = {};
      kept_[kFours] = {kNoScore, 0, kNoScore, 0};
    }
  }

  // Each takes a segment that has ended.
  __device__ void add(const Sums (&sums)[kPanels], SoftmaxStates states) {
    if (is_empty_) {
#pragma unroll
      for (int i = 0; i < kFours; ++i) kept_[i] = four_of(sums, i);
    } else {
      merge(sums, states, [&](int i, const float4& four) { kept_[i] = four; });
    }
    const SoftmaxState& upper = states.halves[0];
    const SoftmaxState& lower = states.halves[1];
    kept_[kFours] = {upper.maximum, upper.total, lower.maximum, lower.total};
    is_empty_ = false;
  }

  __device__ void merge_into(Results<kPanels>& last) {
    if (is_empty_) return;
    merge(last.sums, last.states, [&](int i, const float4& merged) {
      float(&four)[4] = last.sums[i / 8].values[i % 8];
      four[0] = merged.x;
      four[1] = merged.y;
      four[2] = merged.z;
      four[3] = merged.w;
    });
  }

 private:
  static constexpr int kFours = kPanels * Sums::kCount / 4;

  __device__ static float4 four_of(const Sums (&sums)[kPanels], int i) {
    const float(&four)[4] = sums[i / 8].values[i % 8];
    return {four[0], four[1], four[2], four[3]};
  }

  // `later` becomes the states of both.
  template <typename Store>
  __device__ void merge(const Sums (&sums)[kPanels], SoftmaxStates& later, Store store) {
    SoftmaxStates both{{{kept_[kFours].x, kept_[kFours].y}, {kept_[kFours].z, kept_[kFours].w}}};
    const SoftmaxState::Merge upper = both.halves[0].append(later.halves[0], 1);
    const SoftmaxState::Merge lower = both.halves[1].append(later.halves[1], 1);
    later = both;
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      const float4 kept = kept_[i];
      const float4 four = four_of(sums, i);
      store(i, float4{upper(kept.x, four.x), upper(kept.y, four.y), lower(kept.z, four.z), lower(kept.w, four.w)});
    }
  }

  std::conditional_t<kInRegisters, float4[kFours + 1], InMemory<float4, kFours + 1>> kept_;
  bool is_empty_ = !kInRegisters;
};

}  // namespace partita::cuda::warpgroup
