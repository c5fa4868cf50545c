// A norm, with a block for each row. The row stays in registers, as far as they hold it.
#include <algorithm>

#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kRuns = 2;  // of eight columns, that a thread holds

// X is the input's type.
template <typename X, typename T>
__global__ void __launch_bounds__(kMostThreads, 2) normalize_kernel(const __grid_constant__ NormOp op, bool aligned) {
  admit_successor();
  const Norm& norm = op.norm;
  const int width = op.input.cols;
  const auto col_of = [](int run) { return static_cast<int>(run * blockDim.x + threadIdx.x) * 8; };
  for (int col = threadIdx.x * 32; col < width; col += blockDim.x * 32) {
    if (norm.weight.rows > 0) prefetch(row_of<T>(norm.weight, 0) + col);
    if (norm.bias.rows > 0) prefetch(row_of<T>(norm.bias, 0) + col);
  }
  await_predecessor();
  const auto load = [&](int col) { return load_eight(row_of<X>(op.input, blockIdx.x) + col, width - col, aligned); };
  Eight<X> held[kRuns];
#pragma unroll
  for (int run = 0; run < kRuns; ++run) held[run] = load(col_of(run));
  // Calls `body(col, values)` for each of this thread's runs.
  const auto each_run = [&](auto body) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (col_of(run) < width) body(col_of(run), held[run]);
    }
    for (int run = kRuns; col_of(run) < width; ++run) body(col_of(run), load(col_of(run)));
  };
  const auto mean_of = [&](auto term) {
    float total = 0;
    each_run([&](int col, const Eight<X>& x) {
#pragma unroll
      for (int i = 0; i < 8; ++i) total += col + i < width ? term(x[i]) : 0;
    });
    return sum_block<1>({total})[0] / width;
  };
  const float mean = norm.kind == NormKind::layer ? mean_of([](float x) { return x; }) : 0;
  const auto square = [mean](float x) { return (x - mean) * (x - mean); };
  const float factor = norm.kind == NormKind::none ? 1 : norm.scale * rsqrtf(mean_of(square) + norm.epsilon);

  each_run([&](int col, const Eight<X>& x) {
    const auto store = [&]<typename Y>(const Tensor& target, const Eight<float>& values, Y) {
      if constexpr (std::is_same_v<Y, float>) {
        store_eight(row_of<Y>(target, blockIdx.x) + col, values, width - col, aligned);
      } else {
        store_eight(row_of<Y>(target, blockIdx.x) + col, rounded<Y>(values), width - col, aligned);
      }
    };
    const Eight<T> weight = load_eight(row_of<T>(norm.weight, 0) + col, norm.weight.cols - col, aligned);
    const Eight<T> bias = load_eight(row_of<T>(norm.bias, 0) + col, norm.bias.cols - col, aligned);
    Eight<float> y;
#pragma unroll
    for (int i = 0; i < 8; ++i) y.values[i] = x[i];
    if (op.kept_input.rows > 0) {
      op.kept_input.dtype == DType::bf16 ? store(op.kept_input, y, bf16()) : store(op.kept_input, y, float());
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) y.values[i] = (x[i] - mean) * factor * (norm.weight.rows > 0 ? weight[i] : 1) + bias[i];
    store(op.output, y, T());
    if (op.updates_input) store(op.input, y, float());
  });
}

}  // namespace

void normalize(Queue& queue, const NormOp& op) {
  const bool aligned = all_aligned(op.input, op.norm.weight, op.norm.bias, op.output, op.kept_input);
  // A few rows finish soonest on many threads, and many rows need many loads in flight.
  const bool is_few = op.output.rows <= 2 * queue.gpu.multiprocessors;
  const int64_t runs = is_few ? 1 : kRuns;
  const int64_t threads = std::min<int64_t>(round_up(ceil_div(op.input.cols, runs * 8), kWarp), kMostThreads);
  with_type(op.output.dtype, [&]<typename T>(T) {
    const auto kernel = op.input.dtype == DType::bf16 ? normalize_kernel<bf16, T> : normalize_kernel<float, T>;
    launch(queue, kernel, op.output.rows, threads, 0, op, aligned);
  });
}

}  // namespace partita::cuda
