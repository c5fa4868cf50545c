// A LinearOp without an activation, for a few rows in fp32. Its time is that of reading the weight. A thread sums one
// run of one of the weight's rows, and the block then adds each row's runs in order.
#include <algorithm>

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kMostThreads = 128;
constexpr int kRunFours = kRunTerms<float> / 4;
constexpr int kLineFours = 8;
constexpr int kLines = 4;  // that a thread has in flight

struct Arguments {
  Tensor weight;
  Tensor input;
  Tensor bias;
  Tensor output;
  bool accumulate;
};

// A block is (rows of the weight, runs). Rows past the input's last repeat that one.
template <int kRows>
__global__ void __launch_bounds__(kMostThreads, 2) linear_few_rows_fp32_kernel(const __grid_constant__ Arguments op) {
  __shared__ float run_sums[kRows][kMostThreads];
  admit_successor();
  const int col = blockIdx.x * blockDim.x + threadIdx.x;
  const int first = threadIdx.y * kRunFours;
  const int count = col < op.output.cols ? min(kRunFours, static_cast<int>(op.weight.cols) / 4 - first) : 0;
  const float4* const weights = reinterpret_cast<const float4*>(row_of<float>(op.weight, col)) + first;
  float4 lines[kLines][kLineFours];
  const auto load = [&](int line, int place) {
#pragma unroll
    for (int i = 0; i < kLineFours; ++i) lines[line][i] = place < count ? weights[place + i] : float4();
  };
#pragma unroll
  for (int line = 0; line < kLines; ++line) load(line, line * kLineFours);
  await_predecessor();
  const auto inputs_of = [&](int row) {
    return reinterpret_cast<const float4*>(row_of<float>(op.input, min(row, static_cast<int>(op.input.rows) - 1))) +
           first;
  };
  for (int i = threadIdx.x * 2; i < kRows * kRunFours; i += blockDim.x * 2) {
    if (i % kRunFours < count) asm volatile("prefetch.global.L1 [%0];" ::"l"(inputs_of(i / kRunFours) + i % kRunFours));
  }

  float sums[kRows] = {};
#pragma unroll 1
  for (int start = 0; start < count; start += kLines * kLineFours) {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const int place = start + line * kLineFours;
      if (place >= count) break;
#pragma unroll
      for (int i = 0; i < kRows * kLineFours; ++i) {
        const float4 x = inputs_of(i / kLineFours)[place + i % kLineFours];
        const float4& w = lines[line][i % kLineFours];
        float& sum = sums[i / kLineFours];
        sum = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sum))));
      }
      load(line, place + kLines * kLineFours);
    }
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) run_sums[row][threadIdx.y * blockDim.x + threadIdx.x] = sums[row];
  __syncthreads();
  for (int row = threadIdx.y; row < op.output.rows && col < op.output.cols; row += blockDim.y) {
    float total = run_sums[row][threadIdx.x];
    for (int run = 1; run < blockDim.y; ++run) total += run_sums[row][run * blockDim.x + threadIdx.x];
    if (op.bias.rows > 0) total += row_of<float>(op.bias, 0)[col];
    store_output<float>(op.output, op.accumulate, row, col, total);
  }
}

}  // namespace

bool try_few_rows_fp32_linear(Queue& queue, const Tensor& weight, const LinearOp& op) {
  const int64_t rows = op.input.rows;
  const int64_t runs = ceil_div(weight.cols, kRunTerms<float>);
  if (weight.dtype != DType::f32 || rows > kFewRows || runs > kMostThreads || weight.cols % (4 * kLineFours) != 0 ||
      !all_aligned(weight, op.input))
    return false;
  // A small weight is spread over all multiprocessors.
  const int64_t cols = std::min(kMostThreads / runs, ceil_div(weight.rows, queue.gpu.multiprocessors));
  const auto kernel = rows == 1   ? linear_few_rows_fp32_kernel<1>
                      : rows <= 4 ? linear_few_rows_fp32_kernel<4>
                                  : linear_few_rows_fp32_kernel<kFewRows>;
  launch(queue, kernel, ceil_div(weight.rows, cols), dim3(cols, runs), 0,
         Arguments{weight, op.input, op.bias, op.output, op.accumulate});
  return true;
}

}  // namespace partita::cuda
