// Dropout, which also converts and adds.
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

template <typename Input, typename Output>
__global__ void __launch_bounds__(kRunThreads) dropout_kernel(const DropoutOp op, bool aligned) {
  constexpr int kSize = kRunOf<Output>;
  admit_successor();
  const Place<kSize> place(op.output, aligned);
  await_predecessor();
  if (place.count == 0) return;
  const auto input = place.template load<Input>(op.input);
  const auto before = place.template load<Output>(op.output, op.accumulate);
  auto result = dropout_factors<kSize>(op.dropout, place.row, place.col);
#pragma unroll
  for (int i = 0; i < kSize; ++i) result.values[i] = __fadd_rn(__fmul_rn(result[i] * op.scale, input[i]), before[i]);
  place.template store<Output>(op.output, result);
}

}  // namespace

void dropout(Queue& queue, const DropoutOp& op) {
  with_type(op.input.dtype, [&]<typename Input>(Input) {
    with_type(op.output.dtype, [&]<typename Output>(Output) {
      launch(queue, dropout_kernel<Input, Output>, blocks_for_runs<kRunOf<Output>>(op.output), kRunThreads, 0, op,
             all_aligned(op.input, op.output));
    });
  });
}

}  // namespace partita::cuda
