// A LowRankProductsOp for 16-bit values, at the speed of reading the wide matrix. A block takes a strip of its columns
// over a band of its rows, and leaves partial sums of both products. A second kernel adds those up in a fixed order.
#include <algorithm>

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kWarpCols = 64;
constexpr int kStripCols = kWarps * kWarpCols;
constexpr int kStepRows = 32;
constexpr int kLargestRank = 64;

struct Arguments : LowRankProductsOp {
  int rank;
  int band_rows;
  // fp32, with the rank padded. One of them may be empty.
  Tensor by_strip;  // [strips * rows, rank]
  Tensor by_band;   // [bands * width, rank]
};

// One warp's part of a step. A lane loads sixteen bytes of every fourth row, and of the narrow matrix, a row.
template <int kChunks>
struct Step {
  uint4 wide[kStepRows / 4];
  uint4 narrow[2 * kChunks];
};

// The same in shared memory, laid out so that the rows of an 8 x 8 matrix lie on different banks.
template <int kChunks>
struct Stage {
  __device__ uint4& piece(int row, int index) { return wide[row][index ^ row % 8]; }

  uint4 wide[kStepRows][kWarpCols / 8];
  uint4 narrow[kStepRows][2 * kChunks + 1];
};

// Zeroes the dropped ones of eight values from column `col`.
__device__ inline uint4 masked(uint4 bits, const Dropout& dropout, int32_t key, int col) {
  const DropoutRow mask(dropout, key);
  const auto kept = [&](int pair) {
    const uint32_t draws = mask.bits(col / 2 + pair);
    return (mask.keeps(draws & 0xFFFFU) ? 0xFFFFU : 0) | (mask.keeps(draws >> 16) ? 0xFFFF0000U : 0);
  };
  return {bits.x & kept(0), bits.y & kept(1), bits.z & kept(2), bits.w & kept(3)};
}

// A block has 16 * kChunks of the rank.
template <typename T, int kChunks>
__global__ void __launch_bounds__(kWarps* kWarp, 4 / kChunks)
    low_rank_products_kernel(const __grid_constant__ Arguments op) {
  constexpr int kGroups = 2 * kChunks;  // of eight ranks
  __shared__ Stage<kChunks> stages[kWarps];
  __shared__ float4 warp_sums[kWarps][2 * kGroups][kWarp];
  admit_successor();
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int width = op.wide.cols;
  const int first_rank = blockIdx.x * 16 * kChunks;
  const int first_col = blockIdx.y * kStripCols + warp * kWarpCols;
  const int own_col = first_col + lane % 8 * 8;
  const int first_row = blockIdx.z * op.band_rows;
  const int end_row = min(first_row + op.band_rows, static_cast<int>(op.wide.rows));
  const bool reduces = op.by_strip.rows > 0;
  const bool sums_rows = op.by_band.rows > 0;
  Stage<kChunks>& stage = stages[warp];

  // As mma's right factor, for each sixteen columns.
  uint2 factors[kWarpCols / 16][kGroups];
#pragma unroll
  for (int i = 0; i < kWarpCols / 16 * kGroups; ++i) {
    const int rank = first_rank + i % kGroups * 8 + lane / 4;
    const auto at = [&](int further) -> uint32_t {
      const int col = first_col + i / kGroups * 16 + lane % 4 * 2 + further;
      if (!reduces || col >= width || rank >= op.rank) return 0;
      return op.is_transposed ? row_of<uint16_t>(op.factor, rank)[col] : row_of<uint16_t>(op.factor, col)[rank];
    };
    factors[i / kGroups][i % kGroups] = {at(0) | at(1) << 16, at(8) | at(9) << 16};
  }
  await_predecessor();

  Step<kChunks> next;
  int32_t key = 0;  // of the step's row `lane`
  const auto load = [&](int row) {
    const auto eight = [&](const Tensor& matrix, int own_row, int col) {
      return own_row < end_row && col < matrix.cols ? *reinterpret_cast<const uint4*>(row_of<T>(matrix, own_row) + col)
                                                    : uint4();
    };
#pragma unroll
    for (int i = 0; i < kStepRows / 4; ++i) next.wide[i] = eight(op.wide, row + 4 * i + lane / 8, own_col);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) next.narrow[i] = eight(op.narrow, row + lane, first_rank + 8 * i);
    if (op.dropout.exists() && row + lane < end_row) key = *row_of<int32_t>(op.dropout.keys, row + lane);
  };
  float col_sums[kWarpCols / 16][kGroups][4] = {};
  load(first_row);
  for (int row = first_row; row < end_row; row += kStepRows) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kStepRows / 4; ++i) {
      const int own = 4 * i + lane / 8;
      if (op.dropout.exists())
        next.wide[i] = masked(next.wide[i], op.dropout, __shfl_sync(kAllLanes, key, own), own_col);
      stage.piece(own, lane % 8) = next.wide[i];
    }
#pragma unroll
    for (int i = 0; i < kGroups; ++i) stage.narrow[lane][i] = next.narrow[i];
    __syncwarp();
    load(row + kStepRows);

#pragma unroll
    for (int down = 0; sums_rows && down < kStepRows; down += 16) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const uint4 right = load_matrices<true>(stage.narrow[down + lane % 16][2 * chunk + lane / 16]);
#pragma unroll
        for (int i = 0; i < kWarpCols / 16; ++i) {
          const uint4 left = load_matrices<true>(stage.piece(down + lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2));
          mma<T>(col_sums[i][2 * chunk], left.x, left.y, left.z, left.w, right.x, right.y);
          mma<T>(col_sums[i][2 * chunk + 1], left.x, left.y, left.z, left.w, right.z, right.w);
        }
      }
    }
    if (!reduces) continue;
    __syncthreads();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sums[kGroups][4] = {};
#pragma unroll
      for (int i = 0; i < kWarpCols / 16; ++i) {
        const uint4 left = load_matrices<false>(stage.piece(16 * half + lane % 16, 2 * i + lane / 16));
#pragma unroll
        for (int j = 0; j < kGroups; ++j)
          mma<T>(sums[j], left.x, left.y, left.z, left.w, factors[i][j].x, factors[i][j].y);
      }
#pragma unroll
      for (int j = 0; j < kGroups; ++j)
        warp_sums[warp][half * kGroups + j][lane] = {sums[j][0], sums[j][1], sums[j][2], sums[j][3]};
    }
    __syncthreads();
#pragma unroll
    for (int part = warp; part < 2 * kGroups; part += kWarps) {
      float4 total{};
#pragma unroll
      for (const auto& sums : warp_sums) {
        const float4 four = sums[part][lane];
        total = {total.x + four.x, total.y + four.y, total.z + four.z, total.w + four.w};
      }
      const int upper = row + part / kGroups * 16 + lane / 4;
      const auto place = [&](int own_row) -> float2& {
        float* values = row_of<float>(op.by_strip, blockIdx.y * op.wide.rows + own_row);
        return *reinterpret_cast<float2*>(values + first_rank + part % kGroups * 8 + lane % 4 * 2);
      };
      if (upper < end_row) place(upper) = {total.x, total.y};
      if (upper + 8 < end_row) place(upper + 8) = {total.z, total.w};
    }
  }

  if (!sums_rows) return;
#pragma unroll
  for (int i = 0; i < kWarpCols / 8 * kGroups; ++i) {
    const int eighth = i / kGroups;
    const int col = first_col + 8 * eighth + lane / 4;
    const float* sums = col_sums[eighth / 2][i % kGroups] + eighth % 2 * 2;
    float* values = row_of<float>(op.by_band, int64_t{blockIdx.z} * width + col) + first_rank + i % kGroups * 8;
    if (col < width) *reinterpret_cast<float2*>(values + lane % 4 * 2) = {sums[0], sums[1]};
  }
}

constexpr int kAddingThreads = 128;

// A thread for each two values of `reduced`, and then of `sums`.
template <typename T>
__global__ void __launch_bounds__(kAddingThreads) add_partials_kernel(const __grid_constant__ Arguments op) {
  admit_successor();
  await_predecessor();
  const int index = blockIdx.x * kAddingThreads + threadIdx.x;
  const int rank = index % (op.rank / 2) * 2;
  int line = index / (op.rank / 2);
  const bool is_reduced = line < op.reduced.rows;
  if (!is_reduced) line -= op.reduced.rows;
  const Tensor& partials = is_reduced ? op.by_strip : op.by_band;
  const int64_t lines = is_reduced ? op.wide.rows : op.wide.cols;
  if (line >= lines || partials.rows == 0) return;
  float2 total{};
#pragma unroll 16
  for (int64_t row = line; row < partials.rows; row += lines) {
    const float2 pair = *reinterpret_cast<const float2*>(row_of<float>(partials, row) + rank);
    total = {total.x + pair.x, total.y + pair.y};
  }
  const float scale = op.scale * DropoutRow(op.dropout, 0).gain();
  if (is_reduced) {
    *reinterpret_cast<uint32_t*>(row_of<T>(op.reduced, line) + rank) = pack<T>(scale * total.x, scale * total.y);
    return;
  }
  for (int i = 0; i < 2; ++i) {
    float& sum = op.is_transposed ? row_of<float>(op.sums, rank + i)[line] : row_of<float>(op.sums, line)[rank + i];
    sum = fmaf(scale, i == 0 ? total.x : total.y, op.accumulate ? sum : 0);
  }
}

}  // namespace

bool try_low_rank_products(Queue& queue, const LowRankProductsOp& op) {
  const int64_t rows = op.wide.rows;
  const int64_t width = op.wide.cols;
  const int64_t rank = std::max(op.reduced.cols, op.narrow.cols);
  // A library's matmul reads the matrix as fast, if there is one product and no mask.
  const bool gains = op.dropout.exists() || (!op.reduced.empty() && !op.narrow.empty() && rank <= kLargestRank / 2);
  if (!gains || op.wide.dtype == DType::f32 || rank > kLargestRank || (rank | width) % 8 != 0 ||
      !all_aligned(op.wide, op.narrow, op.reduced)) {
    return false;
  }

  const int chunks = rank <= 16 ? 1 : 2;
  const int64_t groups = ceil_div(rank, 16 * chunks);
  const int64_t strips = ceil_div(width, kStripCols);
  const int64_t wanted_bands = std::max<int64_t>(4 / chunks * queue.gpu.multiprocessors / (groups * strips), 1);
  const int64_t band_rows = std::max<int64_t>(round_up(ceil_div(rows, wanted_bands), kStepRows), 4 * kStepRows);
  const int64_t bands = ceil_div(rows, band_rows);
  const Tensor memory = Tensor::dense(op.scratch.data, DType::f32, 0, groups * 16 * chunks);
  const Tensor by_strip = memory.slice_rows(0, op.reduced.empty() ? 0 : strips * rows);
  const Tensor by_band = memory.slice_rows(by_strip.rows, op.narrow.empty() ? 0 : bands * width);
  if (by_strip.bytes() + by_band.bytes() > op.wide.bytes()) return false;

  const Arguments arguments{op, static_cast<int>(rank), static_cast<int>(band_rows), by_strip, by_band};
  with_narrow_type(op.wide.dtype, [&]<typename T>(T) {
    launch(queue, chunks == 1 ? low_rank_products_kernel<T, 1> : low_rank_products_kernel<T, 2>,
           dim3(groups, strips, bands), kWarps * kWarp, 0, arguments);
    const int64_t lines = op.reduced.rows + (op.narrow.empty() ? 0 : width);
    launch(queue, add_partials_kernel<T>, ceil_div(lines * rank / 2, kAddingThreads), kAddingThreads, 0, arguments);
  });
  return true;
}

}  // namespace partita::cuda
