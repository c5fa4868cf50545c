// Sums over rows, in a fixed order.
#include <algorithm>

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

constexpr int kColumns = 32;  // of a block, four to a thread
constexpr int kRowsAtOnce = 128;
constexpr int kThreads = kRowsAtOnce * kColumns / 4;
constexpr int kLoads = 8;                     // that a thread has in flight
constexpr int kRound = kLoads * kRowsAtOnce;  // rows

// Row blockIdx.y of `sums` takes every gridDim.y-th round.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    sum_rows_kernel(const Tensor input, const Tensor sums, bool accumulate, bool aligned) {
  __shared__ Run<float, 4> partial[kThreads / kWarp][kColumns / 4];
  admit_successor();
  await_predecessor();
  const int line = threadIdx.x / (kColumns / 4);
  const int slot = threadIdx.x % (kColumns / 4);
  const int col = blockIdx.x * kColumns + slot * 4;
  Run<float, 4> sum{};
  for (int64_t first = blockIdx.y * kRound + line; first < input.rows; first += gridDim.y * kRound) {
    Run<T, 4> runs[kLoads] = {};
    // Loads overlap only if no branch lies between them.
    const auto load_all = [&](int count, bool in_runs) {
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        const int64_t row = first + load * kRowsAtOnce;
        if (row < input.rows) runs[load] = load_run<4>(row_of<T>(input, row) + col, count, in_runs);
      }
    };
    const bool is_whole_run = aligned && col + 4 <= input.cols;
    is_whole_run ? load_all(4, true) : load_all(input.cols - col, false);
#pragma unroll
    for (int i = 0; i < kLoads * 4; ++i) sum.values[i % 4] += runs[i / 4][i % 4];
  }
  // A warp holds four lines.
#pragma unroll
  for (float& value : sum.values) {
    value += __shfl_xor_sync(kAllLanes, value, kWarp / 4);
    value += __shfl_xor_sync(kAllLanes, value, kWarp / 2);
  }
  if (line % 4 == 0) partial[line / 4][slot] = sum;
  __syncthreads();

  const int own_col = blockIdx.x * kColumns + threadIdx.x;
  if (threadIdx.x >= kColumns || own_col >= input.cols) return;
  float& target = row_of<float>(sums, blockIdx.y)[own_col];
  const float before = accumulate ? target : 0;
  float total = 0;
#pragma unroll
  for (const auto& runs : partial) total += runs[threadIdx.x / 4][threadIdx.x % 4];
  target = before + total;
}

void launch_sum(Queue& queue, const Tensor& input, const Tensor& sums, bool accumulate) {
  with_type(input.dtype, [&]<typename T>(T) {
    launch(queue, sum_rows_kernel<T>, dim3(ceil_div(input.cols, kColumns), sums.rows), kThreads, 0, input, sums,
           accumulate, rows_aligned(input));
  });
}

}  // namespace

void sum_few_rows(Queue& queue, const Tensor& input, const Tensor& sums) {
  if (!sums.empty()) launch_sum(queue, input, sums, /*accumulate=*/true);
}

void sum_rows(Queue& queue, const Tensor& input, const Tensor& sums, const BlockSums& scratch) {
  const int64_t parts = std::min({ceil_div(input.rows, 4 * kRound), scratch.most_rows(input.cols), int64_t{kRound}});
  if (parts < 2) return sum_few_rows(queue, input, sums);
  const Tensor partial = scratch.matrix(parts, input.cols);
  launch_sum(queue, input, partial, /*accumulate=*/false);
  sum_few_rows(queue, partial, sums);
}

}  // namespace partita::cuda
