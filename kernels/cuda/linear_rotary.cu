// Attention's first matmul for many rows, with its bias, the norms of its heads and their rotary positions. Those, and
// the stores of what training keeps, run while the tensor cores sum the next tile.
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/large_tiles.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/rotary.cuh"

namespace partita::cuda {
namespace {

using namespace large_tiles;

constexpr int kTurners = kGroups * kThreads;
constexpr int kTilePieces = 2 * kCols / 2 / kQuadCols;

struct Arguments {
  Product product;
  Tensor bias;
  Tensor output;
  RotaryOp rotary;
};

// In shared memory, since registers are scarce and a load from the caches would keep the tensor cores waiting.
struct alignas(16) Tables {
  float frequencies[Heads::kLargestSize / 2];
  float gains[2][Heads::kLargestSize];  // of queries, and of keys
  // Of the held tile.
  int32_t positions[kRows];
  float squares[kTilePieces][kTurners];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// For heads of kSize. A thread has eight pairs of each piece, whose two parts therefore lie half a head apart. It goes
// over a tile's pieces twice: for the norms' sums, and then to turn.
template <typename T, int kSize>
class Turner {
  using Held = HeldTile<T, 2, kSize>;
  static constexpr int kHeadPieces = kSize / 2 / kQuadCols;

 public:
  static constexpr int kPieces = 2 * kTilePieces;

  // Both warpgroups call it.
  __device__ Turner(const Arguments& op, Tables& tables) : op_(op), rotary_(op.rotary), tables_(tables) {
    const unsigned own = threadIdx.x;
    const auto gain_of = [&](const Norm& norm) {
      return own < norm.weight.cols ? static_cast<float>(row_of<T>(norm.weight, 0)[own]) + norm.offset : 1;
    };
    if (own < kSize / 2) tables.frequencies[own] = row_of<float>(rotary_.frequencies, 0)[own];
    tables.gains[0][own] = gain_of(rotary_.query_norm);
    tables.gains[1][own] = gain_of(rotary_.key_norm);
    meet(1, kTurners);
  }

  __device__ void start(const Sums (&sums)[kPanels], Corner corner) {
    corner_ = corner;
    finish_copies();  // a tile of values never awaits its positions
    __syncwarp();
    if (const int row = Sums::row(threadIdx.x % 2); threadIdx.x % 4 < 2) {
      start_copy(tables_.positions[row], row_of<int32_t>(rotary_.positions, corner.row + row),
                 corner.row + row < op_.output.rows);
    }
    held_.template hold_biased<1>(sums, op_.bias, corner.col, op_.output);
  }

  __device__ void finish(unsigned call) {
    const unsigned piece = call % kTilePieces;
    const Corner place = Held::place_of(piece);
    const int row = corner_.row + place.row;
    const int col = corner_.col + place.col;
    const bool turns = col < static_cast<int>(rotary_.vectors.cols);
    if (call < kTilePieces && !(turns && has_norms(rotary_))) return;
    Eight<T> values[2];
    held_.take(piece, values);
    const auto store = [&](const Tensor& target) {
      if (row >= static_cast<int>(target.rows) || col >= static_cast<int>(target.cols)) return;
      store_whole(row_of<T>(target, row) + col, values[0]);
      store_whole(row_of<T>(target, row) + col + kSize / 2, values[1]);
    };
    if (call < kTilePieces) {
      tables_.squares[piece][threadIdx.x] = sum_of_squares(values);
      return store(rotary_.kept_input);
    }
    if (turns) turn(values, piece, place, /*of_keys=*/col >= static_cast<int>(rotary_.heads.width()));
    store(op_.output);
  }

 private:
  __device__ void turn(Eight<T> (&values)[2], unsigned piece, Corner place, bool of_keys) const {
    float scale = rotary_.factor;
    if (of_keys ? rotary_.key_norm.weight.rows > 0 : rotary_.query_norm.weight.rows > 0) {
      const float epsilon = of_keys ? rotary_.key_norm.epsilon : rotary_.query_norm.epsilon;
      scale *= inverse_root(squares_of_head(piece / kHeadPieces * kHeadPieces), kSize, epsilon);
    }
    finish_copies();
    __syncwarp();
    const auto position = static_cast<float>(tables_.positions[place.row]);
    const unsigned first = static_cast<unsigned>(place.col) % kSize;
    const auto eight_at = [](const float* start) { return *reinterpret_cast<const Eight<float>*>(start); };
    const float* gains = tables_.gains[of_keys ? 1 : 0] + first;
    turn_pairs<false>(
        values, scale, [&](int i) { return eight_at(gains + i / 8 * kSize / 2)[i % 8]; },
        [&](int i) { return Angle::of<T>(position, eight_at(tables_.frequencies + first)[i]); });
  }

  // In the order of `inverse_root`, whose lanes beyond four are further pieces here.
  __device__ float squares_of_head(unsigned first_piece) const {
    static_assert(kHeadPieces <= 4);
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kHeadPieces; ++i) sums[i % 2] += tables_.squares[first_piece + i][threadIdx.x];
    return reduce_lanes<4>(sums[0] + sums[1], Sum());
  }

  const Arguments& op_;
  const RotaryOp& rotary_;
  Tables& tables_;
  Held held_;
  Corner corner_;
};

#endif

template <typename T, int kSize>
__global__ void __launch_bounds__(kBlockThreads, 1) linear_rotary_kernel(const __grid_constant__ Arguments op) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  Pipeline<T, By::rows, By::rows>::run(op.product, [&](auto& pipeline) {
    Turner<T, kSize> turner(op, *static_cast<Tables*>(pipeline.extra()));
    finish_in_pieces(op.product, pipeline, turner);
  });
#endif
}

}  // namespace

bool fits_linear_with_rotary(const Gpu& gpu, const Tensor& weight, const LinearOp& op) {
  constexpr double kSavedTerms = 150;  // against a pass of its own
  const RotaryOp& rotary = op.rotary.value();
  const int size = rotary.heads.size;
  return gpu.has_wgmma() && weight.dtype != DType::f32 && weight.cols % kSide == 0 && weight.cols <= kRunTerms<bf16> &&
         (size == 64 || size == 128 || size == 256) && 2 * rotary.frequencies.cols == size && !rotary.interleaved &&
         (has_norms(rotary) || rotary.kept_input.empty()) && all_aligned(weight, op.input, op.output) &&
         is_in_eights(rotary) && can_stack_low_rank(weight, op) &&
         Product::pays(gpu, op.input.rows, weight.rows, weight.cols, kSavedTerms);
}

void linear_with_rotary(Queue& queue, const Tensor& weight, const LinearOp& op) {
  const StackedLowRank stacked = stack_low_rank(queue, weight, op);
  const Arguments arguments{
      {Factors::of_linear(op.input, weight, 1), op.output, 1, Factors::of_linear(stacked.inputs, stacked.weights, 1)},
      op.bias,
      op.output,
      op.rotary.value()};
  const int size = arguments.rotary.heads.size;
  with_narrow_type(weight.dtype, [&]<typename T>(T) {
    launch_product(queue,
                   size == 64    ? linear_rotary_kernel<T, 64>
                   : size == 128 ? linear_rotary_kernel<T, 128>
                                 : linear_rotary_kernel<T, 256>,
                   arguments, sizeof(Tables));
  });
}

}  // namespace partita::cuda
