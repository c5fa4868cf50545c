// A weight's gradient, with the squares for its norm, which then need no pass of their own.
#include "kernels/cuda/large_tiles.cuh"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

using namespace large_tiles;

struct Arguments {
  Product product;
  Tensor output;
  Squares squares;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Returns the sum of this thread's squares. Sums outside the output are zeros.
__device__ inline float store_tile(const Arguments& op, Corner corner, const Sums (&sums)[kPanels]) {
  float squares[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = corner.row + Sums::row(half);
    float* const target = row_of<float>(op.output, row) + corner.col + Sums::col(0);
#pragma unroll
    for (int col = 0; col < kCols; col += 8) {
      const float* pair = sums[col / kSide].values[col % kSide / 8] + 2 * half;
      if (row < op.output.rows && corner.col + col / kSide * kSide < op.output.cols)
        *reinterpret_cast<float2*>(target + col) = {pair[0], pair[1]};
#pragma unroll
      for (int i = 0; i < 2; ++i) squares[i] = fmaf(pair[i] * op.squares.scale, pair[i] * op.squares.scale, squares[i]);
    }
  }
  return squares[0] + squares[1];
}

#endif

template <typename T>
__global__ void __launch_bounds__(kBlockThreads, 1) linear_squares_kernel(const __grid_constant__ Arguments op) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  Pipeline<T, By::terms, By::terms>::run(op.product, [&](auto& pipeline) {
    Sums sums[kPanels];
    float squares = 0;
    for_each_tile(op.product, [&](Corner corner) {
      pipeline.multiply(sums, [](int /*step*/) {});
      squares += store_tile(op, corner, sums);
    });
    const int group = pipeline.group();
    auto* const of_warps = reinterpret_cast<float*>(&pipeline.spare());
    squares = reduce_lanes(squares, Sum());
    meet(1 + group, kThreads);
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x % kThreads / kWarp] = squares;
    meet(1 + group, kThreads);
    if (threadIdx.x % kThreads != 0) return;
    row_of<float>(op.squares.partial_sums, 0)[blockIdx.x * kGroups + group] +=
        (of_warps[0] + of_warps[1]) + (of_warps[2] + of_warps[3]);
  });
#endif
}

}  // namespace

bool try_matmul_with_squares(Queue& queue, const MatmulOp& op) {
  constexpr double kTermsOfPass = 500;  // what a pass over the output would cost
  if (op.squares.partial_sums.cols < kGroups * queue.gpu.multiprocessors || !op.transposes_left || op.accumulate ||
      !Product::serves(queue.gpu, op) ||
      !Product::pays(queue.gpu, op.output.rows, op.output.cols, op.right.rows, kTermsOfPass)) {
    return false;
  }
  with_narrow_type(op.left.dtype, [&]<typename T>(T) {
    launch_product(queue, linear_squares_kernel<T>, Arguments{{Factors::of(op), op.output}, op.output, op.squares});
  });
  return true;
}

}  // namespace partita::cuda
