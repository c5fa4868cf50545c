// A norm, with a block for each row. The row stays in registers, as far as they hold it.
#include <algorithm>

#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/norm_chunks.cuh"

namespace partita::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kRuns = 2;  // of eight columns, that a thread holds

// X is the input's type.
template <typename X, typename T>
__global__ void __launch_bounds__(kMostThreads, 2) normalize_kernel(const __grid_constant__ NormOp op, bool aligned) {
  extern __shared__ float chunk_sums[];  // of the values, and then of their squares
  admit_successor();
  const Norm& norm = op.norm;
  const unsigned row = block_from_last();
  const int width = op.input.cols;
  const ChunkSums chunks(width);
  const auto col_of = [](int run) { return static_cast<int>(run * blockDim.x + threadIdx.x) * 8; };
  const auto gains_at = [&](int col) { return Gains<T>::load(norm, col, aligned); };
  const Gains<T> first_gains = gains_at(col_of(0));
  await_predecessor();
  const auto load = [&](int col) { return load_eight(row_of<X>(op.input, row) + col, width - col, aligned); };
  Eight<X> held[kRuns];
#pragma unroll
  for (int run = 0; run < kRuns; ++run) held[run] = load(col_of(run));
  // Calls `body(run, values)` for each chunk of this thread's warp.
  const auto each_run = [&](auto body) {
    const auto exists = [&](int run) { return col_of(run) / kChunkCols * kChunkCols < width; };
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (exists(run)) body(run, held[run]);
    }
    for (int run = kRuns; exists(run); ++run) body(run, load(col_of(run)));
  };
  const auto mean_of = [&](float* sums, auto sum_of) {
    each_run([&](int run, const Eight<X>& x) { sums[col_of(run) / kChunkCols] = sum_of(x, width - col_of(run)); });
    __syncthreads();
    return chunks.mean(sums);
  };
  const float mean = norm.kind == NormKind::layer
                         ? mean_of(chunk_sums, [](const Eight<X>& x, int /*count*/) { return sum_chunk(x); })
                         : 0;
  const auto squares = [mean](const Eight<X>& x, int count) { return sum_chunk_squares(x, count, mean); };
  const float factor = factor_of(norm, mean_of(chunk_sums + ceil_div(width, kChunkCols), squares));

  each_run([&](int run, const Eight<X>& x) {
    const int col = col_of(run);
    const auto store = [&]<typename Y>(const Tensor& target, const Eight<float>& values, Y) {
      store_eight(row_of<Y>(target, row) + col, rounded<Y>(values), width - col, aligned);
    };
    Eight<float> y;
#pragma unroll
    for (int i = 0; i < 8; ++i) y.values[i] = x[i];
    if (op.kept_input.cols > 0) {
      op.kept_input.dtype == DType::bf16 ? store(op.kept_input, y, bf16()) : store(op.kept_input, y, float());
    }
    y = (run == 0 ? first_gains : gains_at(col)).widened(norm).apply(x, mean, factor);
    if (op.accumulate) {
      const Eight<float> before = load_eight(row_of<float>(op.output, row) + col, width - col, aligned);
#pragma unroll
      for (int i = 0; i < 8; ++i) y.values[i] += before[i];
      return store(op.output, y, float());
    }
    store(op.output, y, T());
    if (op.updates_input) store(op.input, y, float());
  });
}

constexpr int kMostStepThreads = 1024;

// The norm of a decode step: of fp32 rows that are aligned, with one whole run for each thread.
template <typename T>
__global__ void __launch_bounds__(kMostStepThreads) normalize_step_kernel(const __grid_constant__ NormOp op) {
  __shared__ float chunk_sums[2][kWarp];
  admit_successor();
  const int width = op.input.cols;
  const int col = threadIdx.x * 8;
  const ChunkSums chunks(width);
  const WideGains gains = Gains<T>::load(op.norm, col, true).widened(op.norm).made_early();
  float* const input = row_of<float>(op.input, blockIdx.x) + col;
  T* const output = early(row_of<T>(op.output, blockIdx.x) + col);
  const int count = width - col;
  await_predecessor();
  const Eight<float> x = load_fresh_eight(input, count > 0);
  const auto mean_of = [&](int turn, float sum) {
    chunk_sums[turn][threadIdx.x / kWarp] = sum;
    __syncthreads();
    return chunks.mean_of_few(chunk_sums[turn]);
  };
  const float mean = op.norm.kind == NormKind::layer ? mean_of(0, sum_chunk(x)) : 0;
  const Eight<float> y = gains.apply(x, mean, factor_of(op.norm, mean_of(1, sum_chunk_squares(x, count, mean))));
  if (count <= 0) return;
  store_eight(output, rounded<T>(y), 8, true);
  if (op.updates_input) store_eight(input, y, 8, true);
}

}  // namespace

void normalize(Queue& queue, const NormOp& op) {
  const bool aligned = all_aligned(op.input, op.norm.weight, op.norm.bias, op.output, op.kept_input);
  // A few rows finish soonest on many threads, and many rows need many loads in flight.
  const int64_t runs = op.output.rows <= 2 * queue.gpu.multiprocessors ? 1 : kRuns;
  if (runs == 1 && aligned && op.input.dtype == DType::f32 && op.input.cols % 8 == 0 &&
      op.input.cols <= 8 * kMostStepThreads && op.kept_input.empty() && !op.accumulate) {
    return with_type(op.output.dtype, [&]<typename T>(T) {
      launch(queue, normalize_step_kernel<T>, op.output.rows, round_up(op.input.cols / 8, kWarp), 0, op);
    });
  }
  const int64_t threads = std::min<int64_t>(round_up(ceil_div(op.input.cols, runs * 8), kWarp), kMostThreads);
  with_type(op.accumulate ? op.norm.weight.dtype : op.output.dtype, [&]<typename T>(T) {
    const auto kernel = op.input.dtype == DType::f32    ? normalize_kernel<float, T>
                        : op.input.dtype == DType::bf16 ? normalize_kernel<bf16, T>
                                                        : normalize_kernel<T, T>;
    launch(queue, kernel, op.output.rows, threads, 2 * ceil_div(op.input.cols, kChunkCols) * sizeof(float), op,
           aligned);
  });
}

}  // namespace partita::cuda
