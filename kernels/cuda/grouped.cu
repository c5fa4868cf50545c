// The experts' products in plain fp32 arithmetic, for any type and alignment.
#include "kernels/cuda/expert_launchers.h"
#include "kernels/cuda/grouped_tiles.cuh"

namespace partita::cuda {
namespace grouped {
namespace {

constexpr int kPlainSide = 64;  // of a tile; a thread has four by four of it
constexpr int kPlainThreads = 256;
constexpr int kPlainTerms = 32;  // are summed apart, which keeps the error of a long sum small

using Staged = float[kPlainTerms][kPlainSide + 4];

// `row_at` gives the factor's rows, of `cols` values. They are the terms of the sums, or else run along them.
template <bool kRowsAreTerms, typename RowAt>
__device__ inline void stage(Staged& staged, RowAt row_at, int cols, int first, int first_term) {
  constexpr int kAlong = kRowsAreTerms ? kPlainSide : kPlainTerms;
#pragma unroll
  for (int i = threadIdx.x; i < kPlainSide * kPlainTerms; i += kPlainThreads) {
    const auto* row = row_at((kRowsAreTerms ? first_term : first) + i / kAlong);
    const int col = (kRowsAreTerms ? first : first_term) + i % kAlong;
    (kRowsAreTerms ? staged[i / kAlong][i % kAlong] : staged[i % kAlong][i / kAlong]) =
        row != nullptr && col < cols ? static_cast<float>(row[col]) : 0;
  }
}

template <typename T, Kind kKind>
__global__ void __launch_bounds__(kPlainThreads) grouped_plain_kernel(const __grid_constant__ Product op) {
  using OwnTile = Tile<T, kKind, kPlainSide, kPlainSide>;
  __shared__ Starts starts;
  __shared__ __align__(16) Staged left;
  __shared__ __align__(16) Staged right;
  await_predecessor();
  admit_successor();  // only now, since a successor may take the choices for settled
  const int own_row = threadIdx.x / 16 * 4;
  const int own_col = threadIdx.x % 16 * 4;
  for (int index = blockIdx.x, tiles = OwnTile::count(op, starts); index < tiles; index += gridDim.x) {
    const OwnTile tile(op, starts, index);
    float sums[16] = {};
    for (int first = 0; first < tile.depth(); first += kPlainTerms) {
      __syncthreads();
      stage<kKind == Kind::gradient>(
          left, [&](int row) { return tile.left_row(tile.left_key(row)); }, op.left.cols, tile.first_row, first);
      stage<kKind != Kind::transposing>(
          right, [&](int row) { return tile.right_row(tile.right_key(row)); }, op.right.cols, tile.first_col, first);
      __syncthreads();
      float run[16] = {};
#pragma unroll 8
      for (int term = 0; term < kPlainTerms; ++term) {
        const auto lefts = reinterpret_cast<const Run<float, 4>&>(left[term][own_row]);
        const auto rights = reinterpret_cast<const Run<float, 4>&>(right[term][own_col]);
#pragma unroll
        for (int i = 0; i < 16; ++i) run[i] = fmaf(lefts[i / 4], rights[i % 4], run[i]);
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i] += run[i];
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = tile.output_key(tile.first_row + own_row + i / 4);
      const int col = tile.first_col + own_col + i % 4;
      const float value = tile.finished(sums[i], col);
      op.output.dtype == DType::f32 ? tile.store(tile.template output_row<float>(row), col, value)
                                    : tile.store(tile.template output_row<T>(row), col, value);
    }
  }
}

void multiply(Queue& queue, Kind kind, const Product& op) {
  if (fits_tensor_cores(queue.gpu, op.left) && fits_tensor_cores(queue.gpu, op.right))
    return multiply_on_tensor_cores(queue, kind, op);
  with_type(op.left.dtype, [&]<typename T>(T) {
    with_kind(kind, [&]<typename Constant>(Constant) {
      launch(queue, grouped_plain_kernel<T, Constant::value>, 4 * queue.gpu.multiprocessors, kPlainThreads, 0, op);
    });
  });
}

}  // namespace
}  // namespace grouped

bool groups_on_tensor_cores(const Gpu& gpu, const Tensor& stack) { return grouped::fits_tensor_cores(gpu, stack); }

void grouped_linear(Queue& queue, const Tensor& stack, const ExpertLinearOp& op) {
  grouped::multiply(queue, op.transposes ? grouped::Kind::transposing : grouped::Kind::plain,
                    {op.choices, op.rows, op.input, stack, op.bias, op.output, op.accumulate, op.scale,
                     grouped::Share(op.choices.pairs_of_row(op.input)), grouped::Share(1)});
}

void grouped_gradient(Queue& queue, const ExpertGradientOp& op) {
  grouped::multiply(queue, grouped::Kind::gradient,
                    {op.choices,
                     op.rows,
                     op.left,
                     op.right,
                     {},
                     op.sums,
                     op.accumulate,
                     op.scale,
                     grouped::Share(1),
                     grouped::Share(op.choices.pairs_of_row(op.right))});
}

}  // namespace partita::cuda
