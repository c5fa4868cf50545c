// An activation as a kernel of its own.
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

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
  const auto [output, input_gradient, factor_gradient] = through_activation(
      op.activation, op.gated, input, factor, dropout_factors<kSize>(op.dropout, place.row, place.col), gradient);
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

void activate(Queue& queue, const ActivateOp& op) { launch_activate<false>(queue, op); }

void activate_backward(Queue& queue, const ActivateOp& op) { launch_activate<true>(queue, op); }

}  // namespace partita::cuda
