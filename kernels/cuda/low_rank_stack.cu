// Lays a LinearOp's low-rank terms out as one more pair of factors, for Hopper's matmul. Each term has its own columns
// of both, in whole sixteens, and zeros in the rows of the weight that it does not reach. The sums thus get the bits
// that a join gives them.
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

StackedLowRank place_in_scratch(const Tensor& weight, const LinearOp& op) {
  int64_t depth = 0;
  for (int i = 0; i < op.low_rank.count; ++i) depth += round_up(op.low_rank.terms[i].weight.cols, 16);
  const Tensor both = Tensor::dense(op.sum_scratch.data, weight.dtype, op.input.rows + weight.rows,
                                    round_up(depth, LinearTiling::kSlice));
  return {both.slice_rows(0, op.input.rows), both.slice_rows(op.input.rows, weight.rows)};
}

// `both` is the inputs above the weights.
template <typename T>
__global__ void __launch_bounds__(kRunThreads)
    stack_kernel(const __grid_constant__ LowRank low_rank, const Tensor both, int input_rows) {
  admit_successor();
  const Place<8> place(both, /*rows_are_aligned=*/true);
  await_predecessor();
  if (place.count == 0) return;
  Eight<float> values{};
  for (int index = 0, first = place.col; index < low_rank.count && first >= 0; ++index) {
    const LowRank::Term& term = low_rank.terms[index];
    const bool is_input = place.row < input_rows;
    const Tensor& source = is_input ? term.reduced : term.weight;
    const int row = is_input ? place.row : place.row - input_rows - term.first_col;
    if (row >= 0 && row < source.rows && first < source.cols) {
      const Eight<T> own = load_eight(row_of<T>(source, row) + first, source.cols - first, /*aligned=*/false);
#pragma unroll
      for (int i = 0; i < 8; ++i) values.values[i] = own[i] * (is_input ? term.scale : 1);
    }
    first -= round_up(source.cols, 16);
  }
  place.template store<T>(both, values);
}

}  // namespace

bool can_stack_low_rank(const Tensor& weight, const LinearOp& op) {
  const auto [inputs, weights] = place_in_scratch(weight, op);
  return inputs.bytes() + weights.bytes() <= op.sum_scratch.bytes();
}

StackedLowRank stack_low_rank(Queue& queue, const Tensor& weight, const LinearOp& op) {
  const StackedLowRank stacked = place_in_scratch(weight, op);
  if (op.low_rank.count == 0) return stacked;
  const Tensor both = stacked.inputs.slice_rows(0, op.input.rows + weight.rows);
  with_narrow_type(weight.dtype, [&]<typename T>(T) {
    launch(queue, stack_kernel<T>, blocks_for_runs<8>(both), kRunThreads, 0, op.low_rank, both,
           static_cast<int>(op.input.rows));
  });
  return stacked;
}

}  // namespace partita::cuda
