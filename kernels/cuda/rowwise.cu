// Embedding lookup and copy, with a block for each row; and the widening of a bias.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 256;

template <typename T>
__global__ void embed_kernel(Tensor table, EmbedOp op, bool aligned) {
  admit_successor();
  await_predecessor();
  const int64_t entry = *row_of<int32_t>(op.ids, blockIdx.x) - op.first_id;
  if (entry < 0 || entry >= table.rows) return;
  const int width = table.cols;
  for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
    const Eight<T> stored = load_eight(row_of<T>(table, entry) + col, width - col, aligned);
    float* output = row_of<float>(op.output, blockIdx.x) + col;
    Eight<float> wide = load_eight(output, op.accumulate ? width - col : 0, aligned);
#pragma unroll
    for (int i = 0; i < 8; ++i) wide.values[i] += op.scale * stored[i];
    store_eight(output, wide, width - col, aligned);
  }
}

template <typename T>
__global__ void widen_bias_kernel(Tensor bias, float* wide) {
  admit_successor();
  const int col = blockIdx.x * kThreads + threadIdx.x;
  const float value = col < bias.cols ? static_cast<float>(row_of<T>(bias, 0)[col]) : 0;
  await_predecessor();
  if (col < bias.cols) wide[col] = value;
}

template <typename T>
__global__ void copy_kernel(Tensor source, Tensor target, bool aligned) {
  admit_successor();
  await_predecessor();
  const int width = source.cols;
  for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
    const Eight<T> values = load_eight(row_of<T>(source, blockIdx.x) + col, width - col, aligned);
    store_eight(row_of<T>(target, blockIdx.x) + col, values, width - col, aligned);
  }
}

}  // namespace

void embed(Queue& queue, const Tensor& table, const EmbedOp& op) {
  const bool aligned = all_aligned(table, op.output);
  with_type(table.dtype,
            [&]<typename T>(T) { launch(queue, embed_kernel<T>, op.output.rows, kThreads, 0, table, op, aligned); });
}

void widen_bias(Queue& queue, const Tensor& bias, float* wide) {
  with_narrow_type(bias.dtype, [&]<typename T>(T) {
    launch(queue, widen_bias_kernel<T>, ceil_div(bias.cols, kThreads), kThreads, 0, bias, wide);
  });
}

void copy(Queue& queue, const Tensor& source, const Tensor& target) {
  const bool aligned = all_aligned(source, target);
  with_type(source.dtype,
            [&]<typename T>(T) { launch(queue, copy_kernel<T>, source.rows, kThreads, 0, source, target, aligned); });
}

}  // namespace partita::cuda
