// The experts' products on tensor cores. Two warpgroups take 64 rows each of a tile of 128 by 256. All threads copy the
// factors through a ring of stages, row by row, since the copy engine cannot gather. Blocks stay, and the copies run
// ahead into the next tile. Each output is summed in order of depth, as in linear_few_rows.cu.
#include "kernels/cuda/grouped_tiles.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/warpgroup.cuh"

namespace partita::cuda::grouped {
namespace {

using warpgroup::kSide;
using warpgroup::Panel;
using warpgroup::Sums;

constexpr int kGroups = 2;
constexpr int kPanels = 4;  // across a tile
constexpr int kBlockThreads = kGroups * warpgroup::kThreads;
constexpr int kCopiedRows = kBlockThreads / 8;  // of a panel at a time

// A factor's rows are the tile's rows or columns, 64 to a panel, or else they are the terms of the sums.
struct Stage {
  Panel left[kGroups];
  Panel right[kPanels];
};

// Hopper's products read a stage in the background, so its ring is longer.
constexpr int count_stages(bool has_wgmma) { return has_wgmma ? 4 : 2; }

// In shared memory, after the stages.
struct Books {
  uint4 outputs[kBlockThreads / kWarp][16][8];  // a warp's rows of a panel pass through here, to leave in whole lines
  Starts starts;
};

size_t shared_bytes(const Gpu& gpu) { return count_stages(gpu.has_wgmma()) * sizeof(Stage) + sizeof(Books); }

template <typename T, Kind kKind>
using WideTile = Tile<T, kKind, kGroups * kSide, kPanels * kSide>;

// An expert without pairs takes one step, of zeros.
__device__ inline int steps_for(int depth) { return max((depth + kSide - 1) / kSide, 1); }

// Copies the stages of a block's tiles, one after another.
template <typename T, Kind kKind>
class Copier {
 public:
  __device__ Copier(const Product& op, const Starts& starts, int tiles)
      : op_(op), starts_(starts), tiles_(tiles), tile_(op, starts, index_) {
    find_rows();
  }

  __device__ void start(Stage& stage) {
    if (index_ < tiles_) {
      copy<kKind == Kind::gradient>(stage.left, lefts_, op_.left.cols, tile_.first_row);
      copy<kKind != Kind::transposing>(stage.right, rights_, op_.right.cols, tile_.first_col);
      if (++step_ == steps_for(tile_.depth())) {
        step_ = 0;
        index_ += gridDim.x;
        if (index_ < tiles_) tile_ = {op_, starts_, index_};
      }
      find_rows();
    }
    group_copies();
  }

 private:
  static constexpr int kOfPanel = kSide / kCopiedRows;
  static constexpr int kLefts = kKind == Kind::gradient ? kOfPanel : kGroups * kOfPanel;
  static constexpr int kRights = kKind == Kind::transposing ? kPanels * kOfPanel : kOfPanel;

  __device__ static int own_row(int i) { return threadIdx.x / 8 + i * kCopiedRows; }

  // A step ahead, which hides the reading of the pairs.
  __device__ void find_rows() {
    if (kKind == Kind::gradient || step_ == 0) {
#pragma unroll
      for (int i = 0; i < kLefts; ++i)
        lefts_[i] = tile_.left_row((kKind == Kind::gradient ? step_ * kSide : tile_.first_row) + own_row(i));
    }
    if (kKind != Kind::transposing || step_ == 0) {
#pragma unroll
      for (int i = 0; i < kRights; ++i)
        rights_[i] = tile_.right_row((kKind == Kind::transposing ? tile_.first_col : step_ * kSide) + own_row(i));
    }
  }

  template <bool kRowsAreTerms, int kCount, int kRows>
  __device__ void copy(Panel (&panels)[kCount], const T* const (&rows)[kRows], int cols, int first) const {
#pragma unroll
    for (int i = 0; i < kCount * kOfPanel; ++i) {
      const T* row = rows[i % kRows];
      const int col = (kRowsAreTerms ? first + i / kOfPanel * kSide : step_ * kSide) + threadIdx.x % 8 * 8;
      start_copy((&panels[i / kOfPanel].piece(own_row(0), threadIdx.x % 8))[i % kOfPanel * kBlockThreads], row + col,
                 row != nullptr && col < cols);
    }
  }

  const Product& op_;
  const Starts& starts_;
  int tiles_;
  int index_ = blockIdx.x;
  int step_ = 0;
  WideTile<T, kKind> tile_;
  const T* lefts_[kLefts];
  const T* rights_[kRights];
};

template <typename T, Kind kKind>
__device__ inline void start_multiplying(Sums (&sums)[kPanels], const Panel& left, const Panel (&right)[kPanels]) {
  constexpr bool kLeftByTerms = kKind == Kind::gradient;
  constexpr bool kRightByTerms = kKind != Kind::transposing;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const auto describe = [](const Panel& panel, bool by_terms, int step) {
    constexpr uint64_t kNextPanel = uint64_t{sizeof(Panel) / 16} << 16;
    return hopper::describe_rows(shared_address(&panel)) + (by_terms ? kNextPanel + step * 128 : step * 2);
  };
  warpgroup::open_product();
#pragma unroll
  for (int step = 0; step < warpgroup::kSteps; ++step) {
    hopper::start_widest_product<T, kLeftByTerms, kRightByTerms>(
        reinterpret_cast<float(&)[kPanels * Sums::kCount]>(sums), describe(left, kLeftByTerms, step),
        describe(right[0], kRightByTerms, step), 1);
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
      warpgroup::multiply_step<T, !kRightByTerms, true>(sums[panel], factor, right[panel], step);
  }
#endif
}

// The pairs of a thread's neighbouring columns are stored together, where the output allows it.
template <typename OwnTile>
__device__ inline void store_wide(const Product& op, const OwnTile& tile, const Sums (&sums)[kPanels], bool is_whole) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* const row = tile.template output_row<float>(tile.first_row + Sums::row(half));
    if (row == nullptr) continue;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const auto col_of = [&](int i) { return tile.first_col + panel * kSide + Sums::col(4 * i); };
      float2 before[8] = {};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (is_whole && op.accumulate && col_of(i) < op.output.cols)
          before[i] = *reinterpret_cast<const float2*>(row + col_of(i));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float* pair = sums[panel].values[i] + 2 * half;
        if (!is_whole) {
          tile.store(row, col_of(i), pair[0]);
          tile.store(row, col_of(i) + 1, pair[1]);
        } else if (col_of(i) < op.output.cols) {
          *reinterpret_cast<float2*>(row + col_of(i)) = {pair[0] + before[i].x, pair[1] + before[i].y};
        }
      }
    }
  }
}

// A sum that accumulates is rounded before it is added.
template <typename T, typename OwnTile>
__device__ inline void store_narrow(const Product& op, const OwnTile& tile, const Sums (&sums)[kPanels], bool is_whole,
                                    uint4 (&spare)[16][8]) {
  const int lane = threadIdx.x % kWarp;
  T* rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    rows[i] = tile.template output_row<T>(tile.first_row + threadIdx.x / kWarp * 16 + 4 * i + lane / 8);
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Sums::kCount; i += 2) {
      reinterpret_cast<uint32_t*>(&spare[lane / 4 + 8 * Sums::half(i)][i / 4 ^ lane / 4])[lane % 4] =
          pack<T>(sums[panel][i], sums[panel][i + 1]);
    }
    __syncwarp();
    const int col = tile.first_col + panel * kSide + lane % 8 * 8;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (rows[i] == nullptr || col >= op.output.cols) continue;
      const int row = 4 * i + lane / 8;
      const uint4& piece = spare[row][lane % 8 ^ row % 8];
      if (is_whole && !op.accumulate) {
        *reinterpret_cast<uint4*>(rows[i] + col) = piece;
        continue;
      }
#pragma unroll 1
      for (int j = 0; j < 8; ++j)
        tile.store(rows[i], col + j, static_cast<float>(reinterpret_cast<const T*>(&piece)[j]));
    }
  }
}

// `aligned` says that the output's rows are whole pieces.
template <typename T, Kind kKind>
__global__ void __launch_bounds__(kBlockThreads, 1)
    grouped_mma_kernel(const __grid_constant__ Product op, bool aligned) {
  using OwnTile = WideTile<T, kKind>;
  constexpr int kStages = count_stages(warpgroup::kHasWgmma);
  constexpr int kAhead = kStages / 2;
  extern __shared__ Stage grouped_stages[];
  Books& books = *reinterpret_cast<Books*>(grouped_stages + kStages);
  await_predecessor();
  admit_successor();  // only now, since a successor may take the choices for settled
  const int tiles = uniform(OwnTile::count(op, books.starts));
  if (blockIdx.x >= tiles) return;
  const int group = uniform(threadIdx.x / warpgroup::kThreads);
  Copier<T, kKind> copier(op, books.starts, tiles);
#pragma unroll 1
  for (int stage = 0; stage < kAhead; ++stage) copier.start(grouped_stages[stage]);

  unsigned turn = 0;
  for (int index = blockIdx.x; index < tiles; index += gridDim.x) {
    const OwnTile tile(op, books.starts, index);
    Sums sums[kPanels] = {};
    warpgroup::pin(sums);
#pragma unroll 1
    for (int left = uniform(steps_for(tile.depth())); left > 0; --left, ++turn) {
      finish_copy_groups<kAhead - 1>();
      warpgroup::publish_panels();
      __syncthreads();
      const Stage& stage = grouped_stages[turn % kStages];
      // On Hopper the copies start while the products run, and elsewhere before them.
      if (!warpgroup::kHasWgmma) copier.start(grouped_stages[(turn + kAhead) % kStages]);
      start_multiplying<T, kKind>(sums, stage.left[group], stage.right);
      if (warpgroup::kHasWgmma) copier.start(grouped_stages[(turn + kAhead) % kStages]);
      warpgroup::await_products<1>();
    }
    warpgroup::finish_products(sums);

    if (!tile.is_plain_sum()) {
#pragma unroll
      for (int i = 0; i < kPanels * Sums::kCount; ++i) {
        float& sum = sums[i / Sums::kCount][i % Sums::kCount];
        sum = kKind == Kind::transposing ? tile.finished(sum, tile.first_col + Sums::col(i)) : __fmul_rn(sum, op.scale);
      }
    }
    const int2 written = tile.written_cols();
    const bool is_whole = aligned && written.x == 0 && written.y == op.output.cols;
    if (kKind == Kind::gradient || (kKind == Kind::transposing && op.output.dtype == DType::f32)) {
      store_wide(op, tile, sums, is_whole);
    } else {
      store_narrow<T>(op, tile, sums, is_whole, books.outputs[threadIdx.x / kWarp]);
    }
  }
}

}  // namespace

bool fits_tensor_cores(const Gpu& gpu, const Tensor& factor) {
  return factor.dtype != DType::f32 && factor.cols % 8 == 0 && rows_aligned(factor) && gpu.copies_in_background() &&
         shared_bytes(gpu) <= gpu.shared_bytes;
}

void multiply_on_tensor_cores(Queue& queue, Kind kind, const Product& op) {
  const bool aligned = rows_aligned(op.output) && op.output.cols % 8 == 0;
  with_narrow_type(op.left.dtype, [&]<typename T>(T) {
    with_kind(kind, [&]<typename Constant>(Constant) {
      const auto kernel = grouped_mma_kernel<T, Constant::value>;
      reserve_shared(kernel, shared_bytes(queue.gpu));
      launch(queue, kernel, queue.gpu.multiprocessors, kBlockThreads, shared_bytes(queue.gpu), op, aligned);
    });
  });
}

}  // namespace partita::cuda::grouped
