// Puts together what the ranks computed from their shards: a thread for each value of the output.
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 256;

dim3 grid_for(const Tensor& output) { return dim3(ceil_div(output.cols, kThreads), output.rows); }

template <typename T>
__global__ void join_kernel(const JoinOp op) {
  admit_successor();
  await_predecessor();
  const int row = blockIdx.y;
  const int col = blockIdx.x * kThreads + threadIdx.x;
  if (col >= op.output.cols) return;
  const auto product_at = [&, run = static_cast<int>(op.parts.run)](int place) {
    const float bias = op.bias.rows > 0 ? static_cast<float>(row_of<T>(op.bias, 0)[place]) : 0;
    return row_of<float>(op.parts.values, place / run * op.parts.rank_rows + row)[place % run] + bias;
  };
  float value = product_at(col);
  if (op.activation != Activation::none) value = activate(op.activation, rounded_to<T>(value));
  if (op.gated) value *= rounded_to<T>(product_at(op.output.cols + col));
  store_output<T>(op.output, op.accumulate, row, col, value);
}

__global__ void pick_kernel(const PickOp op) {
  admit_successor();
  await_predecessor();
  const int row = blockIdx.y;
  const int col = blockIdx.x * kThreads + threadIdx.x;
  const int64_t entry = *row_of<int32_t>(op.embed.ids, row) - op.embed.first_id;
  if (col >= op.embed.output.cols || entry < 0 || entry >= op.table_rows) return;
  const float found = row_of<float>(op.parts.values, entry / op.parts.run * op.parts.rank_rows + row)[col];
  float& output = row_of<float>(op.embed.output, row)[col];
  output = fmaf(op.embed.scale, found, op.embed.accumulate ? output : 0);
}

}  // namespace

void join(Queue& queue, const JoinOp& op) {
  with_type(op.bias.empty() ? op.output.dtype : op.bias.dtype,
            [&]<typename T>(T) { launch(queue, join_kernel<T>, grid_for(op.output), kThreads, 0, op); });
}

void pick(Queue& queue, const PickOp& op) { launch(queue, pick_kernel, grid_for(op.embed.output), kThreads, 0, op); }

}  // namespace partita::cuda
