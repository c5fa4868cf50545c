// The gradient of a gated MLP's activations, which goes on through SiLU or GELU's tanh form while the tensor cores sum
// the next tile. A piece must take no longer than two steps of the sums, so it has hardly a branch.
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/large_tiles.cuh"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

using namespace large_tiles;

struct Arguments {
  Product product;
  ActivateOp activation;
  SigmoidGate gate;
  DropoutRow any_row;  // for the factors, which all rows share
  bool accumulate;
};

// Each thread copies the gate and up of its next pieces to places of its own. Loads into registers would not do: the
// loop over the steps waits for all of those.
constexpr int kAhead = 4;
struct Inputs {
  uint4 values[kAhead][2][kGroups * kThreads];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename T, bool kDrops>
class ActivationGradient {
  using Held = HeldTile<T, 1>;

 public:
  static constexpr int kPieces = Held::kPieces;

  __device__ ActivationGradient(const Arguments& arguments, Inputs& inputs)
      : arguments_(arguments), op_(arguments.activation), inputs_(&inputs.values[0][0][threadIdx.x]) {}

  __device__ void expect(Corner corner) const {
    const Corner first = first_place(corner);
    const uint32_t inside = pieces_inside(first);
#pragma unroll
    for (int i = 0; i < 2 * kAhead; ++i) {
      if (inside >> i / 2 & 1) prefetch(at(op_.gate_up, first) + i / 2 * kQuadCols + i % 2 * op_.activated.cols);
    }
  }

  __device__ void start(const Sums (&sums)[kPanels], Corner corner) {
    const Corner first = first_place(corner);
    inside_ = pieces_inside(first);
    gate_ = at(op_.gate_up, first);
    activated_ = at(op_.activated, first);
#pragma unroll
    for (int piece = 0; piece < kAhead; ++piece) copy(piece);
    if constexpr (kDrops) {
      col_ = first.col;
#pragma unroll
      for (int i = 0; i < 2; ++i)
        masks_[i] = {op_.dropout, *row_of<int32_t>(op_.dropout.keys, min(first.row + 8 * i, rows() - 1))};
    }
    held_.hold(sums, [](float sum, int /*col*/) { return sum; });
  }

  __device__ void finish(int piece) {
    finish_copy_groups<kAhead - 1>();
    const Eight<T> gates = eight_of<T>(input(piece, 0));
    // All at once, or else the compiler waits for each in turn.
    float shares[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      shares[i] = sigmoid_share(arguments_.gate, gates[i]);
      asm volatile("" : "+f"(shares[i]));
    }
    T* const gate = gate_ + offset_of(piece, op_.gate_up);
    T* const activated = activated_ + offset_of(piece, op_.activated);
    const bool is_inside = inside_ >> piece & 1;
    Eight<T> held[1];
    held_.take(piece, held);
    const Eight<T> ups = eight_of<T>(input(piece, 1));
    const Eight<T> earlier =
        eight_of<T>(arguments_.accumulate && is_inside ? *reinterpret_cast<const uint4*>(activated) : uint4());
    const DropoutRow mask = piece < Held::kAcross ? DropoutRow(masks_[0]) : DropoutRow(masks_[1]);
    Run<uint32_t, 4> results[3];
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const uint32_t bits = mask.bits((col_ + piece % Held::kAcross * kQuadCols) / 2 + pair);
      ThroughGate both[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int i = 2 * pair + half;
        both[half] = through_gate(with_slope(arguments_.gate, gates[i], shares[i]), ups[i],
                                  kDrops ? arguments_.any_row.factor_of(bits >> 16 * half & 0xFFFFU) : 1,
                                  held[0][i] + earlier[i]);
      }
      results[0].values[pair] = pack<T>(both[0].output, both[1].output);
      results[1].values[pair] = pack<T>(both[0].input_gradient, both[1].input_gradient);
      results[2].values[pair] = pack<T>(both[0].up_gradient, both[1].up_gradient);
    }
    T* const targets[]{activated, gate, gate + op_.activated.cols};
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (is_inside) *reinterpret_cast<Run<uint32_t, 4>*>(targets[i]) = results[i];
    }
    copy(piece + kAhead);
  }

 private:
  __device__ static Corner first_place(Corner corner) {
    return {corner.row + Held::place_of(0).row, corner.col + Held::place_of(0).col};
  }
  __device__ static T* at(const Tensor& matrix, Corner place) { return row_of<T>(matrix, place.row) + place.col; }
  __device__ static int offset_of(unsigned piece, const Tensor& matrix) {
    return piece / Held::kAcross * 8 * static_cast<int>(matrix.stride) + piece % Held::kAcross * kQuadCols;
  }

  __device__ int rows() const { return static_cast<int>(op_.activated.rows); }

  // A bit for each.
  __device__ uint32_t pieces_inside(Corner first) const {
    const int across = (static_cast<int>(op_.activated.cols) - first.col + kQuadCols - 1) / kQuadCols;
    const uint32_t of_row = (1U << min(max(across, 0), Held::kAcross)) - 1;
    return (first.row < rows() ? of_row : 0) | (first.row + 8 < rows() ? of_row << Held::kAcross : 0);
  }

  __device__ uint4& input(unsigned piece, int part) const {
    return inputs_[(piece % kAhead * 2 + part) * kGroups * kThreads];
  }

  __device__ void copy(int piece) const {
    const bool is_inside = inside_ >> piece & 1;
    const T* const gate = gate_ + offset_of(piece, op_.gate_up);
    start_copy(input(piece, 0), gate, is_inside);
    start_copy(input(piece, 1), gate + op_.activated.cols, is_inside);
    if (arguments_.accumulate && is_inside) prefetch(activated_ + offset_of(piece, op_.activated));
    group_copies();
  }

  const Arguments& arguments_;
  const ActivateOp& op_;
  uint4* inputs_;
  Held held_;
  // Of this thread's first piece.
  T* gate_;
  T* activated_;
  int col_ = 0;
  DropoutRow masks_[2]{arguments_.any_row, arguments_.any_row};  // of its rows
  uint32_t inside_;
};

#endif

template <typename T, bool kDrops>
__global__ void __launch_bounds__(kBlockThreads, 1)
    linear_activation_backward_kernel(const __grid_constant__ Arguments op) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  Pipeline<T, By::rows, By::terms>::run(op.product, [&](auto& pipeline) {
    ActivationGradient<T, kDrops> gradient(op, *reinterpret_cast<Inputs*>(pipeline.extra()));
    finish_in_pieces(op.product, pipeline, gradient);
  });
#endif
}

bool is_sigmoid_gated(Activation activation) {
  return activation == Activation::silu || activation == Activation::gelu_tanh;
}

}  // namespace

bool try_matmul_with_activation(Queue& queue, const MatmulOp& op) {
  constexpr double kTermsOfPass = 1000;  // what the activation's own kernel would cost
  if (!op.activation || !op.activation->gated || !is_sigmoid_gated(op.activation->activation) || op.transposes_left ||
      !Product::serves(queue.gpu, op) || !all_aligned(op.activation->gate_up) ||
      !Product::pays(queue.gpu, op.output.rows, op.output.cols, op.right.rows, kTermsOfPass)) {
    return false;
  }
  with_narrow_type(op.left.dtype, [&]<typename T>(T) {
    launch_product(queue,
                   op.activation->dropout.exists() ? linear_activation_backward_kernel<T, true>
                                                   : linear_activation_backward_kernel<T, false>,
                   Arguments{{Factors::of(op), op.output},
                             *op.activation,
                             SigmoidGate::of(op.activation->activation),
                             {op.activation->dropout, 0},
                             op.accumulate},
                   sizeof(Inputs));
  });
  return true;
}

}  // namespace partita::cuda
