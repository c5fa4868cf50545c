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
// Lines that a thread has on their way. Turing copies at once, so it needs only one.
constexpr int kStages = 5;

struct Arguments {
  Tensor weight;
  Tensor input;
  Tensor bias;
  Tensor output;
  bool accumulate;
  int cols;
  int stages;
};

// A warp's next line for each lane. The pieces of one column lie on different banks.
struct Stage {
  __device__ float4& piece(int lane, int index) { return pieces[lane][index ^ lane % 8]; }

  float4 pieces[kWarp][kLineFours];
};

// A block has `cols` rows of the weight, and a thread for each run of each. Rows past the input's last repeat that one.
template <int kRows>
__global__ void __launch_bounds__(kMostThreads, 2) linear_few_rows_fp32_kernel(const __grid_constant__ Arguments op) {
  extern __shared__ Stage all_stages[];
  __shared__ float run_sums[kRows][kMostThreads];
  admit_successor();
  const int lane = threadIdx.x % kWarp;
  const int run = threadIdx.x / op.cols;
  const int col = blockIdx.x * op.cols + threadIdx.x % op.cols;
  const int first = run * kRunFours;
  const int count = col < op.output.cols ? min(kRunFours, static_cast<int>(op.weight.cols) / 4 - first) : 0;
  Stage* const stages = all_stages + threadIdx.x / kWarp * op.stages;

  // Eight lanes copy each line, so that the memory sees whole lines. A lane helps eight others.
  const auto own = reinterpret_cast<uintptr_t>(reinterpret_cast<const float4*>(row_of<float>(op.weight, col)) + first);
  const float4* sources[kLineFours];
  int counts[kLineFours];
#pragma unroll
  for (int i = 0; i < kLineFours; ++i) {
    sources[i] = reinterpret_cast<const float4*>(__shfl_sync(kAllLanes, own, 4 * i + lane / 8)) + lane % 8;
    counts[i] = __shfl_sync(kAllLanes, count, 4 * i + lane / 8);
  }
  const auto copy_lines = [&](Stage& stage, int place) {
#pragma unroll
    for (int i = 0; i < kLineFours; ++i) {
      if (place < counts[i]) start_copy(stage.piece(4 * i + lane / 8, lane % 8), sources[i] + place, true);
    }
    group_copies();
  };
  for (int i = 0; i < op.stages; ++i) copy_lines(stages[i], i * kLineFours);
  await_predecessor();
  const auto inputs_of = [&](int row) {
    return reinterpret_cast<const float4*>(row_of<float>(op.input, min(row, static_cast<int>(op.input.rows) - 1))) +
           first;
  };
  for (int i = threadIdx.x % op.cols * 2; i < kRows * kRunFours; i += op.cols * 2) {
    if (i % kRunFours < count) asm volatile("prefetch.global.L1 [%0];" ::"l"(inputs_of(i / kRunFours) + i % kRunFours));
  }

  float sums[kRows] = {};
#pragma unroll 1
  for (int place = 0, turn = 0; place < kRunFours; place += kLineFours, turn = turn + 1 == op.stages ? 0 : turn + 1) {
    finish_copy_groups<kStages - 1>();
    __syncwarp();
    if (place < count) {
#pragma unroll
      for (int i = 0; i < kRows * kLineFours; ++i) {
        const float4 x = inputs_of(i % kRows)[place + i / kRows];
        const float4 w = stages[turn].piece(lane, i / kRows);
        float& sum = sums[i % kRows];
        sum = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sum))));
      }
    }
    __syncwarp();
    copy_lines(stages[turn], place + op.stages * kLineFours);
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) run_sums[row][threadIdx.x] = sums[row];
  __syncthreads();
  const int runs = ceil_div(op.weight.cols, kRunTerms<float>);
  for (int row = run; run < runs && row < op.output.rows && col < op.output.cols; row += runs) {
    const float* parts = run_sums[row] + threadIdx.x % op.cols;
    float total = parts[0];
    for (int later = 1; later < runs; ++later) total += parts[later * op.cols];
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
  const int64_t warps = ceil_div(cols * runs, kWarp);
  const int stages = queue.gpu.copies_in_background() ? kStages : 1;
  const size_t bytes = warps * stages * sizeof(Stage);
  reserve_shared(kernel, bytes);
  launch(queue, kernel, ceil_div(weight.rows, cols), warps * kWarp, bytes,
         Arguments{weight, op.input, op.bias, op.output, op.accumulate, static_cast<int>(cols), stages});
  return true;
}

}  // namespace partita::cuda
