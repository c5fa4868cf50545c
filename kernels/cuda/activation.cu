// An activation with its gate and dropout, forward and backward.
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

template <int kSize>
struct Activated {
  Run<float, kSize> values;
  Run<float, kSize> slopes;
};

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
    each([gate = SigmoidGate::of(activation)](float x) {
      const float sigmoid = sigmoid_share(gate, x);
      return float2{sigmoid_gated(gate, x),
                    sigmoid + x * sigmoid * (1 - sigmoid) * fmaf(x * x, 3 * gate.cubic, gate.linear)};
    });
  }
  return result;
}

// `factors` is the up projection, when gated.
template <typename T, bool kBackward>
__global__ void __launch_bounds__(kRunThreads)
    activate_kernel(const ActivateOp op, const Tensor factors, bool aligned) {
  constexpr int kSize = kRunOf<T>;
  admit_successor();
  const Place<kSize> place(op.activated, aligned);
  await_predecessor();
  if (place.count == 0) return;
  const auto input = place.template load<T>(op.gate_up);
  const auto factor = place.template load<T>(factors, op.gated);
  const auto gradient = place.template load<T>(op.activated, kBackward);
  const auto kept = place.dropout_factors(op.dropout);
  const auto [values, slopes] = activated(op.activation, input);

  Run<float, kSize> output, input_gradient, factor_gradient;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    const float gain = (op.gated ? factor[i] : 1) * kept[i];
    output.values[i] = values[i] * gain;
    input_gradient.values[i] = gradient[i] * gain * slopes[i];
    factor_gradient.values[i] = gradient[i] * kept[i] * values[i];
  }
  place.template store<T>(op.activated, output);
  if constexpr (kBackward) {
    place.template store<T>(op.gate_up, input_gradient);
    if (op.gated) place.template store<T>(factors, factor_gradient);
  }
}

template <bool kBackward>
void launch_activate(Queue& queue, const ActivateOp& op) {
  const Tensor factors = op.gated ? op.gate_up.slice_cols(op.activated.cols, op.activated.cols) : Tensor();
  with_type(op.gate_up.dtype, [&]<typename T>(T) {
    launch(queue, activate_kernel<T, kBackward>, blocks_for_runs<kRunOf<T>>(op.activated), kRunThreads, 0, op, factors,
           all_aligned(op.gate_up, factors, op.activated));
  });
}

}  // namespace

void activate(Queue& queue, const Tensor& gate_up, Activation activation, bool gated, const Tensor& output) {
  activate(queue, {.gate_up = gate_up, .activation = activation, .gated = gated, .activated = output});
}

void activate(Queue& queue, const ActivateOp& op) { launch_activate<false>(queue, op); }

void activate_backward(Queue& queue, const ActivateOp& op) { launch_activate<true>(queue, op); }

}  // namespace partita::cuda
