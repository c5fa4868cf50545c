// Embedding lookup, norm and activation: a block for each row.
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
    Eight<float> wide;
#pragma unroll
    for (int i = 0; i < 8; ++i) wide.values[i] = stored[i];
    store_eight(row_of<float>(op.output, blockIdx.x) + col, wide, width - col, aligned);
  }
}

template <typename T>
__global__ void normalize_kernel(Tensor input, RmsNorm norm, Tensor output, bool aligned) {
  admit_successor();
  await_predecessor();
  const float* source = row_of<float>(input, blockIdx.x);
  const int width = input.cols;
  float squares = 0;
  for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
    const Eight<float> x = load_eight(source + col, width - col, aligned);
#pragma unroll
    for (int i = 0; i < 8; ++i) squares += x[i] * x[i];
  }
  const float factor = norm.scale * rsqrtf(reduce_block<kThreads>(squares, Sum()) / width + norm.epsilon);
  for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
    const Eight<float> x = load_eight(source + col, width - col, aligned);
    const Eight<T> weight = load_eight(row_of<T>(norm.weight, 0) + col, width - col, aligned);
    Eight<T> y;
#pragma unroll
    for (int i = 0; i < 8; ++i) y.values[i] = static_cast<T>(x[i] * factor * weight[i]);
    store_eight(row_of<T>(output, blockIdx.x) + col, y, width - col, aligned);
  }
}

template <typename T>
__global__ void activate_kernel(Tensor product, Activation activation, bool gated, Tensor output, bool aligned) {
  admit_successor();
  await_predecessor();
  const T* source = row_of<T>(product, blockIdx.x);
  const int width = output.cols;
  for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
    const Eight<T> x = load_eight(source + col, width - col, aligned);
    const Eight<T> factor = load_eight(source + width + col, gated ? width - col : 0, aligned);
    Eight<T> y;
#pragma unroll
    for (int i = 0; i < 8; ++i) y.values[i] = static_cast<T>(apply(activation, x[i]) * (gated ? factor[i] : 1));
    store_eight(row_of<T>(output, blockIdx.x) + col, y, width - col, aligned);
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

void normalize(Queue& queue, const Tensor& input, const RmsNorm& norm, const Tensor& output) {
  const bool aligned = rows_aligned(input) && rows_aligned(norm.weight) && rows_aligned(output);
  with_type(output.dtype, [&]<typename T>(T) {
    launch(queue, normalize_kernel<T>, output.rows, kThreads, 0, input, norm, output, aligned);
  });
}

void activate(Queue& queue, const Tensor& product, Activation activation, bool gated, const Tensor& output) {
  const bool aligned = rows_aligned(product) && rows_aligned(output) && output.cols % 8 == 0;
  with_type(output.dtype, [&]<typename T>(T) {
    launch(queue, activate_kernel<T>, output.rows, kThreads, 0, product, activation, gated, output, aligned);
  });
}

}  // namespace partita::cuda
