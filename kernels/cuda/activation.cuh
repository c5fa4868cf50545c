// An activation with its gate and dropout, forward and backward, on a thread's run of values.
#pragma once

#include "kernels/cuda/epilogue.cuh"

namespace partita::cuda {

template <int kSize>
struct Activated {
  Run<float, kSize> values;
  Run<float, kSize> slopes;
};

// The value and the slope, from x and its sigmoid_share.
__device__ inline float2 with_slope(const SigmoidGate& gate, float x, float share) {
  return {__fmul_rn(x, share), share + x * share * (1 - share) * fmaf(x * x, 3 * gate.cubic, gate.linear)};
}

template <typename T, int kSize>
__device__ inline Activated<kSize> activated(Activation activation, const Run<T, kSize>& input) {
  Activated<kSize> result;
  const auto each = [&](auto value_and_slope) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const float2 both = value_and_slope(input[i]);
      result.values.values[i] = both.x;
      result.slopes.values[i] = both.y;
    }
  };
  if (activation == Activation::none) {
    each([](float x) { return float2{x, 1}; });
  } else if (activation == Activation::relu) {
    each([](float x) { return float2{relu(x), x > 0 ? 1.0F : 0.0F}; });
  } else if (activation == Activation::gelu) {
    each([](float x) { return float2{gelu(x), gelu_share(x) + x * normal_density(x)}; });
  } else {
    each([gate = SigmoidGate::of(activation)](float x) { return with_slope(gate, x, sigmoid_share(gate, x)); });
  }
  return result;
}

struct ThroughGate {
  float output;
  float input_gradient;
  float up_gradient;
};

// From an activation's value and slope. `kept` is the dropout's factor.
__device__ inline ThroughGate through_gate(float2 activated, float up, float kept, float gradient) {
  const float gain = up * kept;
  return {activated.x * gain, gradient * gain * activated.y, gradient * kept * activated.x};
}

template <int kSize>
struct ActivationResults {
  Run<float, kSize> output;
  Run<float, kSize> input_gradient;
  Run<float, kSize> up_gradient;
};

// `up` counts only when gated, and `kept` has the dropout's factors.
template <typename T, typename G, int kSize>
__device__ inline ActivationResults<kSize> through_activation(Activation activation, bool gated,
                                                              const Run<T, kSize>& input, const Run<T, kSize>& up,
                                                              const Run<float, kSize>& kept,
                                                              const Run<G, kSize>& gradient) {
  const auto [values, slopes] = activated(activation, input);
  ActivationResults<kSize> results;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    const ThroughGate each = through_gate({values[i], slopes[i]}, gated ? up[i] : 1, kept[i], gradient[i]);
    results.output.values[i] = each.output;
    results.input_gradient.values[i] = each.input_gradient;
    results.up_gradient.values[i] = each.up_gradient;
  }
  return results;
}

}  // namespace partita::cuda
