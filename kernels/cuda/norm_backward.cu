// A norm's backward in one pass. A block takes every gridDim.x-th row, from the last as `block_from_last` does. Each
// thread keeps the same columns, so a row and the sums for the weight's and the bias's gradients stay in registers.
#include <algorithm>

#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

constexpr int kMostThreads = 1024;  // of a block, and of a multiprocessor at 64 registers each
constexpr int kFewRuns = 2;         // of four columns, for each thread
constexpr int kManyRuns = kWidestNorm / (kMostThreads * 4);

// Four of a norm's weights, or ones if it has none.
__device__ inline Run<float, 4> stored_weights(const Tensor& weight, int col) {
  if (weight.rows == 0) return {{1, 1, 1, 1}};
  if (weight.dtype == DType::f32) return load_run<4>(row_of<float>(weight, 0) + col, weight.cols - col, false);
  const auto bits = load_run<4>(row_of<uint16_t>(weight, 0) + col, weight.cols - col, false);
  Run<float, 4> wide;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    wide.values[i] = weight.dtype == DType::bf16 ? from_bf16(bits.values[i]) : from_f16(bits.values[i]);
  return wide;
}

__device__ inline void store_narrow(const NormBackwardOp& op, int row, int col, Run<float, 4> values, int count,
                                    bool aligned) {
  if (op.dropout.exists()) {
    const Run<float, 4> factors = dropout_factors<4>(op.dropout, row, col);
#pragma unroll
    for (int i = 0; i < 4; ++i) values.values[i] *= factors[i];
  }
  const Tensor& target = op.narrow_gradient;
  if (target.dtype == DType::f32) return store_run(row_of<float>(target, row) + col, values, count, aligned);
  if (target.dtype == DType::f16)
    return store_run(row_of<f16>(target, row) + col, rounded<f16>(values), count, aligned);
  store_run(row_of<bf16>(target, row) + col, rounded<bf16>(values), count, aligned);
}

// X is the input's type, and G that of the output's gradient. kPlain is for an RMS norm without a bias, which needs
// fewer registers. With kWhole, rows are aligned and have whole runs, so that no load has to wait for another.
template <typename X, typename G, int kRuns, bool kPlain, bool kWhole>
__global__ void __launch_bounds__(kMostThreads)
    norm_backward_kernel(const __grid_constant__ NormBackwardOp op, const Tensor weight_sums, const Tensor bias_sums,
                         bool is_aligned) {
  admit_successor();
  const bool aligned = kWhole || is_aligned;
  const Norm& norm = op.norm;
  const int width = op.input.cols;
  const float share = 1.0F / width;
  // Calls `body(run, col, count)` for each of this thread's runs, and `body(run, i, col)` for each of its values.
  const auto each_run = [&](auto body) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int col = (run * blockDim.x + threadIdx.x) * 4;
      body(run, col, !kWhole ? width - col : col < width ? 4 : 0);
    }
  };
  const auto each_value = [&](auto body) {
    each_run([&](int run, int col, int /*count*/) {
#pragma unroll
      for (int i = 0; i < 4; ++i) body(run, i, col + i);
    });
  };

  const auto load = [&]<typename T>(const T* source, int count) {
    if constexpr (kWhole) {
      using Words = Run<uint32_t, sizeof(T)>;
      const Words words = count > 0 ? *reinterpret_cast<const Words*>(source) : Words();
      return reinterpret_cast<const Run<T, 4>&>(words);
    } else {
      return load_run<4>(source, count, aligned);
    }
  };

  Run<float, 4> weights[kRuns];
  Run<float, 4> weight_sum[kRuns] = {};
  Run<float, 4> bias_sum[kRuns] = {};
  each_run([&](int run, int col, int /*count*/) {
    weights[run] = stored_weights(norm.weight, col);
#pragma unroll
    for (float& weight : weights[run].values) weight += norm.offset;
  });
  await_predecessor();

  for (int row = op.input.rows - 1 - blockIdx.x; row >= 0; row -= gridDim.x) {
    Run<X, 4> input[kRuns];
    Run<G, 4> gradient[kRuns];
    Run<float, 4> result[kRuns];
    each_run([&](int run, int col, int count) {
      input[run] = load(row_of<X>(op.input, row) + col, count);
      gradient[run] = load(row_of<G>(op.output_gradient, row) + col, count);
      result[run] = load(row_of<float>(op.input_gradient, row) + col, op.accumulate ? count : 0);
    });
    // The next row is on its way while the block waits for this one's sums.
    each_run([&, next = row - static_cast<int>(gridDim.x)](int /*run*/, int col, int count) {
      if (next < 0 || count <= 0 || col % 16 != 0) return;
      prefetch(row_of<X>(op.input, next) + col);
      prefetch(row_of<G>(op.output_gradient, next) + col);
      if (op.accumulate) prefetch(row_of<float>(op.input_gradient, next) + col);
    });
    Run<float, 4> x[kRuns];
    each_value([&](int run, int i, int) { x[run].values[i] = input[run][i]; });
    const auto weighted = [&](int run, int i) { return gradient[run][i] * weights[run][i]; };

    float mean_slope = 0;
    if (!kPlain && norm.kind == NormKind::layer) {
      Run<float, 2> totals{};
      each_value([&](int run, int i, int) { totals = {totals[0] + x[run][i], totals[1] + weighted(run, i)}; });
      totals = sum_block(totals);
      each_value([&](int run, int i, int col) { x[run].values[i] -= col < width ? totals[0] * share : 0; });
      mean_slope = totals[1] * share;
    }
    Run<float, 2> moments{};
    each_value([&](int run, int i, int) {
      moments = {moments[0] + x[run][i] * x[run][i], moments[1] + x[run][i] * weighted(run, i)};
    });
    moments = sum_block(moments);
    const float inverse = rsqrtf(moments[0] * share + norm.epsilon);
    const float along = moments[1] * share * inverse * inverse;
    const float gain = norm.scale * inverse;

    each_value([&](int run, int i, int) {
      result[run].values[i] += gain * (weighted(run, i) - mean_slope - along * x[run][i]);
      weight_sum[run].values[i] += gain * x[run][i] * gradient[run][i];
      bias_sum[run].values[i] += gradient[run][i];
    });
    each_run([&](int run, int col, int count) {
      store_run(row_of<float>(op.input_gradient, row) + col, result[run], count, aligned);
      if (op.narrow_gradient.rows > 0) store_narrow(op, row, col, result[run], count, aligned);
    });
  }
  each_run([&](int run, int col, int count) {
    store_run(row_of<float>(weight_sums, blockIdx.x) + col, weight_sum[run], count, true);
    if (!kPlain) store_run(row_of<float>(bias_sums, blockIdx.x) + col, bias_sum[run], count, true);
  });
}

template <typename X, typename G>
auto kernel_for(int runs, bool plain, bool whole) {
  if (runs == kManyRuns) return norm_backward_kernel<X, G, kManyRuns, false, false>;
  if (!whole) return norm_backward_kernel<X, G, kFewRuns, false, false>;
  return plain ? norm_backward_kernel<X, G, kFewRuns, true, true> : norm_backward_kernel<X, G, kFewRuns, false, true>;
}

}  // namespace

void normalize_backward(Queue& queue, const NormBackwardOp& op, const BlockSums& scratch) {
  if (op.norm.kind == NormKind::none) {
    dropout(queue, {op.output_gradient, {}, op.input_gradient, op.accumulate, op.norm.scale});
    if (!op.narrow_gradient.empty()) dropout(queue, {op.input_gradient, op.dropout, op.narrow_gradient});
    return;
  }
  const int64_t width = op.input.cols;
  const int runs = width <= kMostThreads * kFewRuns * 4 ? kFewRuns : kManyRuns;
  const int64_t threads = round_up(ceil_div(width, runs * 4), kWarp);
  const int64_t stride = round_up(width, 4);
  const int64_t resident = scratch.multiprocessors * std::min<int64_t>(kMostThreads / threads, 8);
  const int64_t blocks = std::min({op.input.rows, resident, scratch.most_rows(2 * stride)});
  const Tensor weight_sums = scratch.matrix(blocks, 2 * stride).slice_cols(0, width);
  const Tensor bias_sums = scratch.matrix(blocks, 2 * stride).slice_cols(stride, width);

  const bool plain = op.norm.kind == NormKind::rms && op.bias_gradient.empty();
  const bool aligned = all_aligned(op.input, op.output_gradient, op.input_gradient, op.narrow_gradient);
  const bool whole = aligned && width % 4 == 0;
  with_type(op.output_gradient.dtype, [&]<typename G>(G) {
    const auto kernel = op.input.dtype == DType::bf16 ? kernel_for<bf16, G>(runs, plain, whole)
                                                      : kernel_for<float, G>(runs, plain, whole);
    launch(queue, kernel, blocks, threads, 0, op, weight_sums, bias_sums, aligned);
  });
  sum_few_rows(queue, weight_sums, op.weight_gradient);
  sum_few_rows(queue, bias_sums, op.bias_gradient);
}

}  // namespace partita::cuda
