// A SpreadOp with dropout, for 16-bit factors: the output is written once, whatever the number of masks. A block takes
// 64 columns, and each of its warps 16 rows at a time.
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/low_rank.cuh"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kCols = 64;
constexpr int kBandRows = 512;
constexpr int kLargestRank = 64;

template <typename T, typename Output>
__global__ void __launch_bounds__(kThreads) spread_kernel(const __grid_constant__ SpreadOp op) {
  // By term, sixteen ranks and group of eight columns: each lane's part of mma's right factor. Group j has the columns
  // 32 * (j / 4) + 8 * t + 2 * (j % 4) and the next, for each t, so that a lane ends with runs of eight neighbours.
  __shared__ uint2 factors[3][kLargestRank / 16][kCols / 8][kWarp];
  admit_successor();
  const int lane = threadIdx.x % kWarp;
  const int first_col = blockIdx.x * kCols;
  for (int index = 0; index < op.count; ++index) {
    const Tensor& factor = op.terms[index].factor;
    for (int part = threadIdx.x / kWarp; part / 8 * 16 < factor.rows; part += kThreads / kWarp) {
      const int col = first_col + part % 8 / 4 * 32 + lane / 8 * 8 + part % 4 * 2 + lane / 4 % 2;
      const auto at = [&](int i) -> uint32_t {
        const int rank = part / 8 * 16 + lane % 4 * 4 + i;
        return rank < factor.rows && col < factor.cols ? row_of<uint16_t>(factor, rank)[col] : 0;
      };
      factors[index][part / 8][part % 8][lane] = {at(0) | at(1) << 16, at(2) | at(3) << 16};
    }
  }
  __syncthreads();
  await_predecessor();

  const int rows = op.output.rows;
  const int end_row = min(static_cast<int>(blockIdx.y + 1) * kBandRows, rows);
  for (int top = blockIdx.y * kBandRows + threadIdx.x / kWarp * 16; top < end_row; top += kThreads / kWarp * 16) {
    // Run i is in the lane's row i % 2, and in the half i / 2 of the columns.
    const auto row_at = [&](int i) { return top + lane / 4 + i % 2 * 8; };
    const auto col_at = [&](int i) { return first_col + i / 2 * 32 + lane % 4 * 8; };
    const auto place = [&](int i) { return row_of<Output>(op.output, row_at(i)) + col_at(i); };
    const auto exists = [&](int i) { return row_at(i) < rows && col_at(i) < op.output.cols; };
    Eight<float> totals[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!op.accumulate || !exists(i)) continue;
      const Eight<Output> before = load_eight(place(i), 8, true);
#pragma unroll
      for (int j = 0; j < 8; ++j) totals[i].values[j] = before[j];
    }
    for (int index = 0; index < op.count; ++index) {
      const SpreadOp::Term& term = op.terms[index];
      const auto mask_of = [&](int i) {
        return DropoutRow(term.dropout, *row_of<int32_t>(term.dropout.keys, min(row_at(i), rows - 1)));
      };
      const DropoutRow masks[2]{mask_of(0), mask_of(1)};
      float sums[kCols / 8][4] = {};
      for (int done = 0; done < term.factor.rows; done += 16) {
        const uint2 upper = load_terms<true>(term.narrow, row_at(0), done);
        const uint2 lower = load_terms<true>(term.narrow, row_at(1), done);
#pragma unroll
        for (int j = 0; j < kCols / 8; ++j) {
          const uint2 right = factors[index][done / 16][j][lane];
          mma<T>(sums[j], upper.x, lower.x, upper.y, lower.y, right.x, right.y);
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
          const DropoutRow& mask = masks[i % 2];
          const uint32_t draws = mask.bits(col_at(i) / 2 + pair);
          const float* values = sums[i / 2 * 4 + pair] + i % 2 * 2;
          if (mask.keeps(draws & 0xFFFFU)) totals[i].values[2 * pair] += mask.gain() * values[0];
          if (mask.keeps(draws >> 16)) totals[i].values[2 * pair + 1] += mask.gain() * values[1];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!exists(i)) continue;
      if constexpr (std::is_same_v<Output, float>) {
        store_eight(place(i), totals[i], 8, true);
      } else {
        store_eight(place(i), rounded<Output>(totals[i]), 8, true);
      }
    }
  }
}

}  // namespace

bool try_spread(Queue& queue, const SpreadOp& op) {
  const DType dtype = op.terms[0].factor.dtype;
  if (dtype == DType::f32 || op.output.cols % 8 != 0 || !all_aligned(op.output)) return false;
  for (int index = 0; index < op.count; ++index) {
    const auto& [narrow, factor, dropout] = op.terms[index];
    if (!dropout.exists() || narrow.cols > kLargestRank || narrow.cols % 8 != 0 || !all_aligned(narrow)) return false;
  }
  with_narrow_type(dtype, [&]<typename T>(T) {
    launch(queue, op.output.dtype == DType::f32 ? spread_kernel<T, float> : spread_kernel<T, T>,
           dim3(ceil_div(op.output.cols, kCols), ceil_div(op.output.rows, kBandRows)), kThreads, 0, op);
  });
  return true;
}

}  // namespace partita::cuda
