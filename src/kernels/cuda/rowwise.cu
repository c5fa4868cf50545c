// Embedding lookup, norm, bias and copy: a block for each row.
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
__global__ void normalize_kernel(NormOp op, bool aligned) {
  admit_successor();
  const Norm& norm = op.norm;
  const int width = op.input.cols;
  for (int col = threadIdx.x * 32; col < width; col += kThreads * 32) {
    if (norm.weight.rows > 0) prefetch(row_of<T>(norm.weight, 0) + col);
    if (norm.bias.rows > 0) prefetch(row_of<T>(norm.bias, 0) + col);
  }
  await_predecessor();
  float* source = row_of<float>(op.input, blockIdx.x);
  const auto mean_of = [&](auto term) {
    float total = 0;
#pragma unroll 2
    for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
      const Eight<float> x = load_eight(source + col, width - col, aligned);
#pragma unroll
      for (int i = 0; i < 8; ++i) total += col + i < width ? term(x[i]) : 0;
    }
    return reduce_block<kThreads>(total, Sum()) / width;
  };
  const float mean = norm.kind == NormKind::layer ? mean_of([](float x) { return x; }) : 0;
  const auto square = [mean](float x) { return (x - mean) * (x - mean); };
  const float factor = norm.kind == NormKind::none ? 1 : norm.scale * rsqrtf(mean_of(square) + norm.epsilon);

  for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
    Eight<float> x = load_eight(source + col, width - col, aligned);
    const Eight<T> weight = load_eight(row_of<T>(norm.weight, 0) + col, norm.weight.cols - col, aligned);
    const Eight<T> bias = load_eight(row_of<T>(norm.bias, 0) + col, norm.bias.cols - col, aligned);
    if (op.kept_input.rows > 0) store_eight(row_of<float>(op.kept_input, blockIdx.x) + col, x, width - col, aligned);
    Eight<T> y;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      x.values[i] = (x[i] - mean) * factor * (norm.weight.rows > 0 ? weight[i] : 1) + bias[i];
      y.values[i] = static_cast<T>(x[i]);
    }
    store_eight(row_of<T>(op.output, blockIdx.x) + col, y, width - col, aligned);
    if (op.updates_input) store_eight(source + col, x, width - col, aligned);
  }
}

template <typename T>
__global__ void add_bias_kernel(Tensor bias, Tensor output, bool aligned) {
  admit_successor();
  await_predecessor();
  const int width = output.cols;
  for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
    const Eight<T> addend = load_eight(row_of<T>(bias, 0) + col, width - col, aligned);
    Eight<float> x = load_eight(row_of<float>(output, blockIdx.x) + col, width - col, aligned);
#pragma unroll
    for (int i = 0; i < 8; ++i) x.values[i] += addend[i];
    store_eight(row_of<float>(output, blockIdx.x) + col, x, width - col, aligned);
  }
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

bool kernels_can_overlap() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, embed_kernel<float>), "load kernels for this GPU");
  return attributes.ptxVersion >= 90;
}

void embed(Queue& queue, const Tensor& table, const EmbedOp& op) {
  const bool aligned = rows_aligned(table) && rows_aligned(op.output);
  with_type(table.dtype,
            [&]<typename T>(T) { launch(queue, embed_kernel<T>, op.output.rows, kThreads, 0, table, op, aligned); });
}

void normalize(Queue& queue, const NormOp& op) {
  const bool aligned = all_aligned(op.input, op.norm.weight, op.norm.bias, op.output, op.kept_input);
  with_type(op.output.dtype,
            [&]<typename T>(T) { launch(queue, normalize_kernel<T>, op.output.rows, kThreads, 0, op, aligned); });
}

void add_bias(Queue& queue, const Tensor& bias, const Tensor& output) {
  const bool aligned = rows_aligned(bias) && rows_aligned(output);
  with_type(bias.dtype,
            [&]<typename T>(T) { launch(queue, add_bias_kernel<T>, output.rows, kThreads, 0, bias, output, aligned); });
}

void copy(Queue& queue, const Tensor& source, const Tensor& target) {
  const bool aligned = rows_aligned(source) && rows_aligned(target);
  with_type(source.dtype,
            [&]<typename T>(T) { launch(queue, copy_kernel<T>, source.rows, kThreads, 0, source, target, aligned); });
}

}  // namespace partita::cuda
