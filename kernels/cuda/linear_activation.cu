// An MLP's first matmul for many rows, with its bias and activation. The activation, and the stores of what training
// keeps, run while the tensor cores sum the next tile.
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/large_tiles.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

using namespace large_tiles;

struct Arguments {
  Product product;
  Tensor bias;
  ActivateOp activation;  // its gate_up is written, unless it is empty
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// With a gate, a tile's first part is the gate and its second is up.
template <typename T, int kParts>
class Activator {
  using Held = HeldTile<T, kParts>;

 public:
  static constexpr int kPieces = Held::kPieces;

  __device__ explicit Activator(const Arguments& op) : op_(op.activation), bias_(op.bias) {}

  __device__ void start(const Sums (&sums)[kPanels], Corner corner) {
    corner_ = corner;
    held_.template hold_biased<kParts>(sums, bias_, corner.col, op_.activated);
  }

  __device__ void finish(int piece) const {
    Eight<T> inputs[kParts];
    held_.take(piece, inputs);
    const int row = corner_.row + Held::place_of(piece).row;
    const int col = corner_.col + Held::place_of(piece).col;
    if (row >= op_.activated.rows || col >= op_.activated.cols) return;
#pragma unroll
    for (int part = 0; op_.gate_up.rows > 0 && part < kParts; ++part)
      store_eight(row_of<T>(op_.gate_up, row) + part * op_.activated.cols + col, inputs[part], 8, true);
    const auto results = through_activation(op_.activation, kParts > 1, inputs[0], inputs[kParts - 1],
                                            dropout_factors<8>(op_.dropout, row, col), Eight<float>());
    store_eight(row_of<T>(op_.activated, row) + col, rounded<T>(results.output), 8, true);
  }

 private:
  const ActivateOp& op_;
  const Tensor& bias_;
  Held held_;
  Corner corner_;
};

#endif

template <typename T, int kParts>
__global__ void __launch_bounds__(kBlockThreads, 1) linear_activation_kernel(const __grid_constant__ Arguments op) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  Pipeline<T, By::rows, By::rows>::run(op.product, [&](auto& pipeline) {
    Activator<T, kParts> activator(op);
    finish_in_pieces(op.product, pipeline, activator);
  });
#endif
}

}  // namespace

bool try_linear_with_activation(Queue& queue, const Tensor& weight, const LinearOp& op) {
  // What the activation would cost otherwise: in a pass of its own, or else with the tensor cores at rest.
  const double terms = op.trains() ? 400 : 50;
  if (!queue.gpu.has_wgmma() || op.activation == Activation::none || op.norm || weight.dtype == DType::f32 ||
      weight.cols % kSide != 0 || weight.cols > kRunTerms<bf16> || op.output.cols % 8 != 0 ||
      !all_aligned(weight, op.input, op.output, op.kept) || !can_stack_low_rank(weight, op) ||
      !Product::pays(queue.gpu, op.input.rows, weight.rows, weight.cols, terms)) {
    return false;
  }
  const int parts = op.gated ? 2 : 1;
  const StackedLowRank stacked = stack_low_rank(queue, weight, op);
  const Arguments arguments{{Factors::of_linear(op.input, weight, parts), op.output, parts,
                             Factors::of_linear(stacked.inputs, stacked.weights, parts)},
                            op.bias,
                            {op.kept, op.activation, op.gated, op.dropout, op.output}};
  with_narrow_type(weight.dtype, [&]<typename T>(T) {
    launch_product(queue, op.gated ? linear_activation_kernel<T, 2> : linear_activation_kernel<T, 1>, arguments);
  });
  return true;
}

}  // namespace partita::cuda
