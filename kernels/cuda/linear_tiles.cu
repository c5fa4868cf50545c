// A LinearOp without an activation, for any GPU, type and alignment. A block copies both factors through a ring of
// stages in shared memory, and each warp multiplies its part of the block's tile.
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

// Warps stand kDown by kAcross. Each has kRowTiles by kColTiles parts of 16 x 8, laid out as by `mma`. A stage has
// kPieces times sixteen bytes of each row.
template <int kWarpsDown, int kWarpsAcross, int kWarpRowTiles, int kWarpColTiles, int kStagePieces, int kStageCount>
struct Shape {
  static constexpr int kAcross = kWarpsAcross;
  static constexpr int kRowTiles = kWarpRowTiles;
  static constexpr int kColTiles = kWarpColTiles;
  static constexpr int kPieces = kStagePieces;
  static constexpr int kStages = kStageCount;
  static constexpr int kThreads = kWarpsDown * kWarpsAcross * kWarp;
  static constexpr int kRows = kWarpsDown * kRowTiles * 16;
  static constexpr int kCols = kWarpsAcross * kColTiles * 8;

  using Row = uint4[kPieces + 1];  // the spare piece puts neighbouring rows on different banks
  struct Stage {
    Row inputs[kRows];
    Row weights[kCols];
  };
  using Sums = float[kRowTiles][kColTiles][4];
};

// Each fits Turing's 64 KiB.
using Small = Shape<1, 4, 1, 1, 16, 4>;
using Medium = Shape<2, 2, 2, 4, 8, 3>;
using Large = Shape<2, 4, 4, 4, 4, 3>;

struct Arguments {
  Tensor weight;
  Tensor input;
  Tensor bias;
  Tensor output;
  bool accumulate;
  bool aligned;  // both factors are whole pieces
};

template <typename T, typename S, int kCount>
__device__ inline void start_staging(typename S::Row (&target)[kCount], const Tensor& source, int first_row, int step,
                                     bool aligned) {
  constexpr int kValues = 16 / sizeof(T);
  const int piece = threadIdx.x % S::kPieces;
  const int col = (step * S::kPieces + piece) * kValues;
  const int row = threadIdx.x / S::kPieces;
  const int rows_left = static_cast<int>(source.rows) - first_row - row;
  const int count = static_cast<int>(source.cols) - col;
  const T* values = row_of<T>(source, first_row + row) + col;
  constexpr int kDown = S::kThreads / S::kPieces;
  if (aligned) {
#pragma unroll
    for (int down = 0; down < kCount; down += kDown) {
      start_copy(target[row + down][piece], values + down * source.stride, down < rows_left && count > 0);
    }
    return;
  }
#pragma unroll
  for (int down = 0; down < kCount; down += kDown) {
    reinterpret_cast<Run<T, kValues>&>(target[row + down][piece]) =
        load_run<kValues>(values + down * source.stride, down < rows_left ? count : 0, false);
  }
}

// `inputs` and `weights` start at the warp's first rows.
template <typename T, typename S>
__device__ inline void add_stage(typename S::Sums& sums, const typename S::Row* inputs,
                                 const typename S::Row* weights) {
  const int lane = threadIdx.x % kWarp;
  if constexpr (std::is_same_v<T, float>) {
#pragma unroll 2
    for (int piece = 0; piece < S::kPieces; ++piece) {
#pragma unroll
      for (int i = 0; i < S::kRowTiles * S::kColTiles * 4; ++i) {
        const int down = i / 4 / S::kColTiles;
        const int across = i / 4 % S::kColTiles;
        const auto x = reinterpret_cast<const float4&>(inputs[down * 16 + i / 2 % 2 * 8 + lane / 4][piece]);
        const auto w = reinterpret_cast<const float4&>(weights[across * 8 + lane % 4 * 2 + i % 2][piece]);
        float& sum = sums[down][across][i % 4];
        sum = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sum))));
      }
    }
  } else {
#pragma unroll
    for (int piece = 0; piece < S::kPieces; piece += 4) {
      uint4 w[S::kColTiles];
#pragma unroll
      for (int across = 0; across < S::kColTiles; ++across) {
        w[across] = load_matrices<false>(weights[across * 8 + lane % 8][piece + lane / 8]);
      }
#pragma unroll
      for (int i = 0; i < 2 * S::kRowTiles; ++i) {
        const int down = i % S::kRowTiles;
        const bool is_second = i >= S::kRowTiles;
        const uint4 x = load_matrices<false>(inputs[down * 16 + lane % 16][piece + (is_second ? 2 : 0) + lane / 16]);
#pragma unroll
        for (int across = 0; across < S::kColTiles; ++across) {
          const uint4& b = w[across];
          mma<T>(sums[down][across], x.x, x.y, x.z, x.w, is_second ? b.z : b.x, is_second ? b.w : b.y);
        }
      }
    }
  }
}

// In fp32, a large tile's factors need all of a multiprocessor's registers.
template <typename T, typename S>
__global__ void __launch_bounds__(S::kThreads, std::is_same_v<T, float>&& std::is_same_v<S, Large> ? 1 : 2)
    linear_tiles_kernel(const __grid_constant__ Arguments op) {
  constexpr int kStepTerms = S::kPieces * 16 / sizeof(T);
  constexpr int kRunSteps = kRunTerms<T> / kStepTerms;
  constexpr int kSums = S::kRowTiles * S::kColTiles * 4;
  constexpr int kBand = 16;  // tiles down; those under way at one time then share their factors in the cache
  extern __shared__ uint4 stage_memory[];
  auto* const stages = reinterpret_cast<typename S::Stage*>(stage_memory);
  admit_successor();
  await_predecessor();

  const int tiles_across = ceil_div(op.output.cols, S::kCols);
  const int top = blockIdx.x / (kBand * tiles_across) * kBand;
  const int place = blockIdx.x - top * tiles_across;
  const int height = min(kBand, static_cast<int>(ceil_div(op.output.rows, S::kRows)) - top);
  const int first_row = (top + place % height) * S::kRows;
  const int first_col = place / height * S::kCols;
  const int warp_row = threadIdx.x / kWarp / S::kAcross * S::kRowTiles * 16;
  const int warp_col = threadIdx.x / kWarp % S::kAcross * S::kColTiles * 8;

  const int steps = ceil_div(op.weight.cols, kStepTerms);
  typename S::Sums sums = {};
  EarlierRuns<kSums> earlier;
  const auto sum_at = [&](int i) -> float& { return sums[i / 4 / S::kColTiles][i / 4 % S::kColTiles][i % 4]; };
#pragma unroll 1
  for (int step = 1 - S::kStages; step < steps; ++step) {
    finish_copy_groups<S::kStages - 2>();
    __syncthreads();
    if (const int ahead = step + S::kStages - 1; ahead < steps) {
      start_staging<T, S>(stages[ahead % S::kStages].inputs, op.input, first_row, ahead, op.aligned);
      start_staging<T, S>(stages[ahead % S::kStages].weights, op.weight, first_col, ahead, op.aligned);
    }
    group_copies();
    if (step < 0) continue;
    const auto& stage = stages[step % S::kStages];
    add_stage<T, S>(sums, stage.inputs + warp_row, stage.weights + warp_col);
    const bool is_last = step + 1 == steps;
    if ((step + 1) % kRunSteps != 0 && !is_last) continue;
    earlier.end_run(step < kRunSteps, is_last, sum_at);
#pragma unroll
    for (int i = 0; i < kSums; ++i) sum_at(i) = is_last ? sum_at(i) : 0;
  }

  // All loads come before any store, which could otherwise hold up the next load.
  const auto each_output = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      const int row = first_row + warp_row + i / 4 / S::kColTiles * 16 + i / 2 % 2 * 8 + threadIdx.x % kWarp / 4;
      const int col = first_col + warp_col + i / 4 % S::kColTiles * 8 + threadIdx.x % 4 * 2 + i % 2;
      body(sum_at(i), row, col, row < op.output.rows && col < op.output.cols);
    }
  };
  if (op.bias.rows > 0) {
    each_output([&](float& sum, int, int col, bool exists) {
      sum += static_cast<float>(row_of<T>(op.bias, 0)[exists ? col : 0]);
    });
  }
  if (op.accumulate) {
    each_output([&](float& sum, int row, int col, bool exists) {
      sum += row_of<float>(op.output, exists ? row : 0)[exists ? col : 0];
    });
  }
  each_output([&](float sum, int row, int col, bool exists) {
    if (exists) store_output<T>(op.output, /*accumulate=*/false, row, col, sum);
  });
}

template <typename S>
int64_t count_tiles(const Tensor& output) {
  return ceil_div(output.rows, S::kRows) * ceil_div(output.cols, S::kCols);
}

template <typename T, typename S>
void launch_shape(Queue& queue, const Arguments& op) {
  constexpr size_t kBytes = S::kStages * sizeof(typename S::Stage);
  reserve_shared(linear_tiles_kernel<T, S>, kBytes);
  launch(queue, linear_tiles_kernel<T, S>, count_tiles<S>(op.output), S::kThreads, kBytes, op);
}

}  // namespace

void tiled_linear(Queue& queue, const Tensor& weight, const LinearOp& op) {
  const bool aligned = all_aligned(weight, op.input) && weight.cols * size_of(weight.dtype) % 16 == 0;
  const Arguments arguments{weight, op.input, op.bias, op.output, op.accumulate, aligned};
  const int64_t rows = op.output.rows;
  const int64_t processors = queue.gpu.multiprocessors;
  with_type(weight.dtype, [&]<typename T>(T) {
    // A medium tile takes so long in fp32 that it pays only if it leaves no multiprocessor idle.
    if (rows <= Small::kRows || (std::is_same_v<T, float> ? 1 : 2) * count_tiles<Medium>(op.output) < processors)
      return launch_shape<T, Small>(queue, arguments);
    if (rows > Medium::kRows && count_tiles<Large>(op.output) >= processors)
      return launch_shape<T, Large>(queue, arguments);
    launch_shape<T, Medium>(queue, arguments);
  });
}

}  // namespace partita::cuda
