// The running sums of forward attention on tensor cores. Kernels that share them give the same bits.
#pragma once

#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/attention_panels.cuh"

namespace partita::cuda::warpgroup {

// A thread's two queries over some keys, in base 2.
template <int kPanels>
struct Results {
  // Turns scores into weights, and brings the sums so far to the same maximum. Totals are of this thread's columns.
  __device__ void fold(Sums& scores, float scale) {
    float largest[2] = {scores[0], scores[2]};
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) largest[Sums::half(i)] = fmaxf(largest[Sums::half(i)], scores[i]);
    float decay[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      decay[half] = states[half].raise_to(__fmul_rn(reduce_lanes<4>(largest[half], Maximum()), scale));
    }
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      scores[i] = states[Sums::half(i)].weigh(scores[i], scale);
#pragma unroll
      for (Sums& panel : sums) panel[i] *= decay[Sums::half(i)];
    }
  }

  __device__ void end_segment() {
#pragma unroll
    for (SoftmaxState& state : states) state.total = reduce_lanes<4>(state.total, Sum());
  }

  Sums sums[kPanels] = {};
  SoftmaxState states[2];
};

// The results of the segments so far. They are used once a segment, so they wait in memory and not in registers.
template <int kPanels>
class EarlierSegments {
 public:
  __device__ void keep(const Results<kPanels>& results) {
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      const float(&four)[4] = results.sums[i / 8].values[i % 8];
      kept_[i] = {four[0], four[1], four[2], four[3]};
    }
    const auto& [upper, lower] = results.states;
    kept_[kFours] = {upper.maximum, upper.total, lower.maximum, lower.total};
  }

  __device__ void merge_into(Results<kPanels>& later) {
    SoftmaxState states[2] = {{kept_[kFours].x, kept_[kFours].y}, {kept_[kFours].z, kept_[kFours].w}};
    const SoftmaxState::Merge upper = states[0].append(later.states[0], 1);
    const SoftmaxState::Merge lower = states[1].append(later.states[1], 1);
    later.states[0] = states[0];
    later.states[1] = states[1];
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      const float4 earlier = kept_[i];
      float(&four)[4] = later.sums[i / 8].values[i % 8];
      four[0] = upper(earlier.x, four[0]);
      four[1] = upper(earlier.y, four[1]);
      four[2] = lower(earlier.z, four[2]);
      four[3] = lower(earlier.w, four[3]);
    }
  }

 private:
  static constexpr int kFours = kPanels * Sums::kCount / 4;

  InMemory<float4, kFours + 1> kept_;
};

}  // namespace partita::cuda::warpgroup
