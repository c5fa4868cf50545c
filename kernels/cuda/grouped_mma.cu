// The experts' products on tensor cores. Two warpgroups take 64 rows each of a tile of 128 by 256, and blocks stay for
// many tiles. Each output is summed in order of depth, as in linear_few_rows.cu.
#include "kernels/cuda/grouped_stages.cuh"
#include "kernels/cuda/tensor_maps.cuh"

namespace partita::cuda::grouped {
namespace {

using warpgroup::Sums;

// In shared memory, after the stages.
struct Books {
  uint4 outputs[kMultiplyingThreads / kWarp][16][8];  // a warp's rows pass through here, to leave in whole lines
  StageBarriers barriers;
  Starts starts;
};

size_t shared_bytes(const Gpu& gpu) { return count_stages(gpu.has_wgmma()) * sizeof(Stage) + sizeof(Books); }

template <typename T, Kind kKind>
__device__ inline void start_multiplying(Sums (&sums)[kPanels], const Panel& left, const Panel (&right)[kPanels]) {
  constexpr bool kLeftByTerms = kKind == Kind::gradient;
  constexpr bool kRightByTerms = kKind != Kind::transposing;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using hopper::By;
  constexpr By kLeft = kLeftByTerms ? By::terms : By::rows;
  constexpr By kRight = kRightByTerms ? By::terms : By::rows;
  warpgroup::open_product();
#pragma unroll
  for (int step = 0; step < warpgroup::kSteps; ++step) {
    hopper::start_product<T, kLeft, kRight>(warpgroup::flat(sums), warpgroup::describe<kLeft>(left, step),
                                            warpgroup::describe<kRight>(right[0], step), 1);
  }
  warpgroup::close_product();
#else
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp % 4;
  warpgroup::Factor factor;
#pragma unroll
  for (int step = 0; step < warpgroup::kSteps; ++step) {
    factor.steps[step] = load_matrices<kLeftByTerms>(
        kLeftByTerms ? left.piece(step * 16 + lane / 16 * 8 + lane % 8, warp * 2 + lane / 8 % 2)
                     : left.piece(warp * 16 + lane % 16, step * 2 + lane / 16));
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      warpgroup::multiply_step<T, !kRightByTerms>(sums[panel], factor, right[panel], step);
  }
#endif
}

// A warp stores four of its rows at a time, a line of each.
__device__ inline int stored_row(int i) { return 4 * i + threadIdx.x % kWarp / 8; }

// `keys` name this thread's stored rows. A narrow sum that accumulates is rounded before it is added.
template <typename Out, typename OwnTile>
__device__ __forceinline__ void store(const Product& op, const OwnTile& tile, const int (&keys)[4],
                                      const Sums (&sums)[kPanels], bool is_whole, bool adds, uint4 (&spare)[16][8]) {
  constexpr int kOfPiece = sizeof(uint4) / sizeof(Out);
  constexpr int kOfLine = 8 * kOfPiece;
  const int lane = threadIdx.x % kWarp;
  const auto piece_at = [&](int row, int piece) -> uint4& { return spare[row][piece ^ (row * sizeof(Out) / 2 % 8)]; };
  Out* rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) rows[i] = tile.template output_row<Out>(keys[i]);
#pragma unroll
  for (int first = 0; first < kPanels * kSide; first += kOfLine) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kOfLine / 2; i += 2) {
      const Sums& panel = sums[first / kSide];
      const int own = first % kSide / 2 + i;
      const int col = Sums::col(i);
      auto& pair =
          reinterpret_cast<Run<Out, 2>*>(&piece_at(lane / 4 + 8 * Sums::half(i), col / kOfPiece))[col % kOfPiece / 2];
      if constexpr (std::is_same_v<Out, float>) {
        pair = {panel[own], panel[own + 1]};
      } else {
        reinterpret_cast<uint32_t&>(pair) = pack<Out>(panel[own], panel[own + 1]);
      }
    }
    __syncwarp();
    const int col = tile.first_col + first + lane % 8 * kOfPiece;
    using Piece = Run<Out, kOfPiece>;
    Piece before[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (is_whole && adds && rows[i] != nullptr && col < op.output.cols)
        before[i] = *reinterpret_cast<const Piece*>(rows[i] + col);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (rows[i] == nullptr || col >= op.output.cols) continue;
      const auto& staged = reinterpret_cast<const Piece&>(piece_at(stored_row(i), lane % 8));
      if (!is_whole) {
#pragma unroll 1
        for (int j = 0; j < kOfPiece; ++j) tile.store(rows[i], col + j, staged[j]);
        continue;
      }
      Piece piece = staged;
      if (adds) {
#pragma unroll
        for (int j = 0; j < kOfPiece; ++j) piece.values[j] = static_cast<Out>(__fadd_rn(before[i][j], piece[j]));
      }
      *reinterpret_cast<Piece*>(rows[i] + col) = piece;
    }
  }
}

template <typename T, Kind kKind, bool kHasMap>
__device__ __forceinline__ void multiply_tiles(const Product& op, Ring<T, kKind, kHasMap>& ring, Books& books,
                                               int tiles, bool aligned) {
  const int group = uniform(threadIdx.x / warpgroup::kThreads);
  for (int index = blockIdx.x; index < tiles; index += gridDim.x) {
    const WideTile<T, kKind> tile(op, books.starts, index);
    const int steps = uniform(steps_for(tile.depth()));
    if (warpgroup::kHasWgmma && uniform(tile.rows() - tile.first_row) <= group * kSide) {
      // The other warpgroup has the tensor cores to itself.
      for (int step = 0; step < steps; ++step) {
        ring.next();
        __syncwarp();
        ring.release(0);
      }
      continue;
    }
    int keys[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) keys[i] = tile.output_key(tile.first_row + threadIdx.x / kWarp * 16 + stored_row(i));
    Sums sums[kPanels] = {};
    warpgroup::pin(sums);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Stage& stage = ring.next();
      start_multiplying<T, kKind>(sums, stage.left[group], stage.right);
      warpgroup::await_products<1>();
      if (step > 0) ring.release(1);
    }
    warpgroup::finish_products(sums);
    ring.release(0);

    if (!tile.is_plain_sum()) {
#pragma unroll
      for (int i = 0; i < kPanels * Sums::kCount; ++i) {
        float& sum = sums[i / Sums::kCount][i % Sums::kCount];
        sum = kKind == Kind::transposing ? tile.finished(sum, tile.first_col + Sums::col(i)) : __fmul_rn(sum, op.scale);
      }
    }
    const int2 written = tile.written_cols();
    const bool is_whole = aligned && written.x == 0 && written.y == op.output.cols;
    const auto store_as = [&]<typename Out>(Out) {
      auto& spare = books.outputs[threadIdx.x / kWarp];
      // The usual case gets code of its own, with no branches.
      is_whole && !op.accumulate ? store<Out>(op, tile, keys, sums, /*is_whole=*/true, /*adds=*/false, spare)
                                 : store<Out>(op, tile, keys, sums, is_whole, op.accumulate, spare);
    };
    kKind == Kind::gradient || (kKind == Kind::transposing && op.output.dtype == DType::f32) ? store_as(float())
                                                                                             : store_as(T());
  }
}

// `aligned` says that the output's rows are whole pieces.
template <typename T, Kind kKind, bool kHasMap>
__global__ void __launch_bounds__(count_threads(warpgroup::kHasWgmma), 1)
    grouped_mma_kernel(const __grid_constant__ Product op, const __grid_constant__ CUtensorMap weights, bool aligned) {
  extern __shared__ Stage grouped_stages[];
  Books& books = *reinterpret_cast<Books*>(grouped_stages + count_stages(warpgroup::kHasWgmma));
  await_predecessor();
  admit_successor();  // only now, since a successor may take the choices for settled
  const int tiles = uniform(WideTile<T, kKind>::count(op, books.starts));
  if (blockIdx.x >= tiles) return;
  if constexpr (warpgroup::kHasWgmma || !kHasMap) {
    Ring<T, kKind, kHasMap> ring(op, books.starts, tiles, grouped_stages, books.barriers);
    ring.run(weights, [&] { multiply_tiles(op, ring, books, tiles, aligned); });
  }
}

// The copy engine takes whole panels, which must not reach into another expert's terms.
bool has_map(const Gpu& gpu, Kind kind, const Product& op) {
  return gpu.has_wgmma() && kind != Kind::gradient && !op.rows.interleaved && op.right.cols % kSide == 0 &&
         (kind == Kind::transposing || op.rows.each % kSide == 0);
}

}  // namespace

bool fits_tensor_cores(const Gpu& gpu, const Tensor& factor) {
  return factor.dtype != DType::f32 && factor.cols % 8 == 0 && rows_aligned(factor) && gpu.copies_in_background() &&
         shared_bytes(gpu) <= gpu.shared_bytes;
}

void multiply_on_tensor_cores(Queue& queue, Kind kind, const Product& op) {
  const bool aligned = rows_aligned(op.output) && op.output.cols % 8 == 0;
  const bool maps = has_map(queue.gpu, kind, op);
  const int slices = kind == Kind::plain ? kPanels : 1;
  const CUtensorMap weights = maps ? map_of_factor(op.right, 1, kPanels / slices * kSide, slices) : CUtensorMap();
  with_narrow_type(op.left.dtype, [&]<typename T>(T) {
    with_kind(kind, [&]<typename Constant>(Constant) {
      constexpr Kind kKind = Constant::value;
      const auto kernel =
          maps ? grouped_mma_kernel<T, kKind, kKind != Kind::gradient> : grouped_mma_kernel<T, kKind, false>;
      reserve_shared(kernel, shared_bytes(queue.gpu));
      launch(queue, kernel, queue.gpu.multiprocessors, count_threads(queue.gpu.has_wgmma()), shared_bytes(queue.gpu),
             op, weights, aligned);
    });
  });
}

}  // namespace partita::cuda::grouped
