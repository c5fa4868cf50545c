// A large matmul on Hopper, for the kernels that do much with its sums. Two warpgroups take 64 rows each of a tile of
// 128 by 256, and one thread copies. Blocks stay, in pairs that lie one above the other and copy the right factor once
// for both. Each output is summed in order of depth, as in linear_hopper.cu.
#pragma once

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/tensor_maps.cuh"
#include "kernels/cuda/warpgroup.cuh"
#include "kernels/training_ops.h"

namespace partita::cuda::large_tiles {

using namespace warpgroup;

constexpr int kGroups = 2;
constexpr int kPanels = 4;
constexpr int kRows = kGroups * kSide;
constexpr int kCols = kPanels * kSide;
constexpr int kStages = 4;
constexpr int kBlockThreads = (kGroups + 1) * kThreads;

struct Stage {
  Panel left[kGroups];
  Panel right[kPanels];
};

struct Shared {
  Stage stages[kStages];
  hopper::RingBarriers<kStages> ring;
};

struct Factors {
  // The right one is a weight whose `parts` share a tile's columns, or else it is as a MatmulOp has it.
  static Factors of_linear(const Tensor& input, const Tensor& weight, int parts) {
    if (weight.empty()) return {};
    return {map_of_factor(input, 1, kRows, 1), map_of_factor(weight, parts, kCols, 1),
            static_cast<int>(weight.cols / kSide)};
  }
  static Factors of(const MatmulOp& op) {
    return {op.transposes_left ? map_of_factor(op.left, 1, kSide, kGroups) : map_of_factor(op.left, 1, kRows, 1),
            map_of_factor(op.right, 1, kSide, kPanels), static_cast<int>(ceil_div(op.right.rows, kSide))};
  }

  CUtensorMap left;
  CUtensorMap right;
  int steps;
};

struct Product {
  static bool serves(const Gpu& gpu, const MatmulOp& op) {
    return gpu.has_wgmma() && op.left.dtype != DType::f32 && !op.transposes_right && op.scale == 1 &&
           op.left.cols % kSide == 0 && op.right.cols % kSide == 0 && all_aligned(op.left, op.right, op.output);
  }

  // Whether these tiles lose less time than so many terms of the sums take, against kernels with more shapes of tiles.
  static bool pays(const Gpu& gpu, int64_t rows, int64_t cols, int64_t depth, double terms) {
    constexpr double kUsualFullness = 0.97;
    const int64_t tiles = 2 * ceil_div(rows, 2 * kRows) * ceil_div(cols, kCols);
    const double fullness =
        static_cast<double>(rows * cols) / static_cast<double>(round_up(tiles, gpu.multiprocessors) * kRows * kCols);
    return (kUsualFullness / fullness - 1) * static_cast<double>(depth) < terms;
  }

  Product(const Factors& main, const Tensor& output, int parts = 1, const Factors& low_rank = {})
      : factors{main, low_rank},
        tile_cols(kCols / parts),
        down(static_cast<int>(ceil_div(output.rows, 2 * kRows))),
        across(static_cast<int>(ceil_div(output.cols, tile_cols))) {}

  Factors factors[2];  // each sum goes on through the second pair, which may have no steps
  int tile_cols;       // of the output
  // Of pairs of tiles.
  int down;
  int across;
};

// The kernel gets `extra` bytes of shared memory for its own use.
template <typename Arguments>
void launch_product(Queue& queue, void (*kernel)(Arguments), const Arguments& arguments, size_t extra = 0) {
  const int64_t pairs =
      std::min<int64_t>(arguments.product.down * arguments.product.across, queue.gpu.multiprocessors / 2);
  reserve_shared(kernel, sizeof(Shared) + extra);
  launch(queue, kernel, Grid(2 * pairs, 2), kBlockThreads, sizeof(Shared) + extra, arguments);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace hopper;

struct Corner {
  int row;
  int col;
};

// Tiles under way at one time lie in a band of rows, whose factors then stay in the cache.
template <typename Body>
__device__ inline void for_each_tile(const Product& product, Body body) {
  constexpr int kBand = 8;
  for (int index = blockIdx.x / 2; index < product.down * product.across; index += gridDim.x / 2) {
    const int top = index / (kBand * product.across) * kBand;
    const int place = index - top * product.across;
    const int height = min(kBand, product.down - top);
    body(Corner{(2 * (top + place % height) + static_cast<int>(blockIdx.x % 2)) * kRows,
                place / height * product.tile_cols});
  }
}

// A thread's place in the ring.
template <typename T, By kLeft, By kRight>
class Pipeline {
 public:
  // The whole block calls it. `work(pipeline)` is the part of the warpgroups that multiply.
  template <typename Work>
  __device__ static void run(const Product& product, Work work) {
    extern __shared__ __align__(1024) std::byte tile_memory[];
    Pipeline pipeline(product, *reinterpret_cast<Shared*>(tile_memory));
    admit_successor();
    if (threadIdx.x == 0) pipeline.shared_.ring.make(2 * kGroups * kThreads / kWarp);
    __syncthreads();
    signal_cluster();
    await_cluster();
    await_predecessor();
    if (group() == kGroups) {
      keep_registers<24>();
      if (threadIdx.x % kThreads == 0) pipeline.copy();
    } else {
      take_registers<240>();
      work(pipeline);
    }
  }

  // One tile's sums. It calls `meanwhile(step)` while each step's products are under way.
  template <typename Meanwhile>
  __device__ void multiply(Sums (&sums)[kPanels], Meanwhile meanwhile) {
    const int own = group();
    pin(sums);
#pragma unroll 1
    for (int step = 0; step < product_.factors[0].steps + product_.factors[1].steps; ++step, ++turn_) {
      shared_.ring.await_full(turn_);
      open_product();
#pragma unroll
      for (int i = 0; i < kSteps; ++i) {
        start_product<T, kLeft, kRight>(flat(sums), warpgroup::describe<kLeft>(stage().left[own], i),
                                        warpgroup::describe<kRight>(stage().right[0], i), i > 0 ? 1 : step);
      }
      close_product();
      await_products<1>();
      if (step > 0) shared_.ring.release_in_pair(turn_ - 1);
      meanwhile(step);
    }
    finish_products(sums);
    shared_.ring.release_in_pair(turn_ - 1);
  }

  // After the last tile: shared memory that only this warpgroup has read.
  __device__ Panel& spare() const { return stage().left[group()]; }

  __device__ void* extra() const { return &shared_ + 1; }

  // Whole warps work it out at each use, since registers are scarce.
  __device__ static int group() { return uniform(threadIdx.x / kThreads); }

 private:
  __device__ Pipeline(const Product& product, Shared& shared) : product_(product), shared_(shared) {}

  __device__ Stage& stage() const { return shared_.stages[turn_ % kStages]; }

  __device__ void copy() {
    for_each_tile(product_, [&](Corner corner) {
      for (const Factors& factors : product_.factors) {
        for (int step = 0; step < factors.steps; ++step, ++turn_) copy_step(factors, corner, step);
      }
    });
    // The block must outlive the other's last arrivals at its barriers.
    for (int i = 0; i < kStages; ++i) shared_.ring.await_empty(turn_++);
  }

  __device__ void copy_step(const Factors& factors, Corner corner, int step) const {
    const uint32_t full = shared_.ring.full(turn_);
    const auto box_of = [&](By by, int first) {
      return by == By::terms ? int2{step * kSide, first / kSide} : int2{first, step};
    };
    const int2 left = box_of(kLeft, corner.row);
    const int2 right = box_of(kRight, corner.col);
    shared_.ring.await_empty(turn_);
    arrive_expecting(full, sizeof(Stage));
    copy_box(shared_address(stage().left), full, factors.left, left.x, left.y, Keep::as_usual);
    if (step % 2 == blockIdx.x % 2)
      copy_box_to_pair(shared_address(stage().right), full, factors.right, right.x, right.y, Keep::as_usual);
  }

  const Product& product_;
  Shared& shared_;
  unsigned turn_ = 0;
};

// A thread's sums of a tile, rounded to T. They wait in registers, and are finished a piece at a time while the next
// tile is summed. A piece is one of the thread's rows, in kQuadCols columns of each of the kParts of a span of
// the tile's columns.
template <typename T, int kParts, int kSpan = kCols>
class HeldTile {
 public:
  static constexpr int kAcross = kCols / kParts / kQuadCols;
  static constexpr int kPieces = 2 * kAcross;

  // `value(sum, col)` finishes a sum of the tile's column `col`.
  template <typename Value>
  __device__ void hold(const Sums (&sums)[kPanels], Value value) {
#pragma unroll
    for (int i = 0; i < kPieces * kParts; ++i) {
      const int first = first_col(i / kParts) + i % kParts * kPartCols;
      pieces_[i / kParts][i % kParts] =
          pack_row<T>(sums[first / kSide], i / kParts / kAcross, first % kSide,
                      [&](float sum, int col) { return value(sum, first / kSide * kSide + col); });
    }
  }

  // With a bias, which may be empty. The weight has kWeightParts as wide as `output`, and the tile begins at
  // `first_col` of each.
  template <int kWeightParts>
  __device__ void hold_biased(const Sums (&sums)[kPanels], const Tensor& bias, int first_col, const Tensor& output) {
    if (bias.rows == 0) return hold(sums, [](float sum, int /*col*/) { return sum; });
    const auto width = static_cast<int>(output.cols);
    hold(sums, [&](float sum, int col) {
      const int own = min(first_col + col % (kCols / kWeightParts), width - 1);
      return sum + static_cast<float>(__ldg(row_of<T>(bias, 0) + col / (kCols / kWeightParts) * width + own));
    });
  }

  // Where a thread's eight values of a piece lie in the tile.
  __device__ static Corner place_of(int piece) {
    return {Sums::row(piece / kAcross), first_col(piece) + static_cast<int>(threadIdx.x % 4) * 8};
  }

  __device__ void take(int piece, Eight<T> (&values)[kParts]) const {
    uint4 own[kParts];
    pick<0, kPieces>(piece, own);
#pragma unroll
    for (int part = 0; part < kParts; ++part) values[part] = eight_of<T>(to_neighbours(own[part]));
  }

 private:
  static constexpr int kPartCols = kSpan / kParts;

  __device__ static constexpr int first_col(unsigned piece) {
    const unsigned col = piece % kAcross * kQuadCols;
    return col / kPartCols * kSpan + col % kPartCols;
  }

  // Registers cannot be indexed.
  template <int kFirst, int kCount>
  __device__ void pick(int piece, uint4 (&own)[kParts]) const {
    if constexpr (kCount > 1) {
      piece < kFirst + kCount / 2 ? pick<kFirst, kCount / 2>(piece, own)
                                  : pick<kFirst + kCount / 2, kCount / 2>(piece, own);
    } else {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        own[part] = pieces_[kFirst][part];
        asm volatile("" : "+r"(own[part].x), "+r"(own[part].y), "+r"(own[part].z), "+r"(own[part].w));
      }
    }
  }

  uint4 pieces_[kPieces][kParts];
};

// Runs all of a warpgroup's tiles. `finisher.start(sums, corner)` holds a tile, and `finisher.finish(piece)` follows
// for each of its pieces. A finisher with `expect(corner)` hears of a tile before it is summed.
template <typename AnyPipeline, typename Finisher>
__device__ inline void finish_in_pieces(const Product& product, AnyPipeline& pipeline, Finisher& finisher) {
  Sums sums[kPanels];
  int piece = Finisher::kPieces;
  // If there are steps enough, the warpgroups take turns.
  const bool is_hurried = product.factors[0].steps < 2 * Finisher::kPieces;
  const auto finish_rest = [&] {
#pragma unroll 1
    while (piece < Finisher::kPieces) finisher.finish(piece++);
  };
  for_each_tile(product, [&](Corner corner) {
    if constexpr (requires { finisher.expect(corner); }) finisher.expect(corner);
    pipeline.multiply(sums, [&](int step) {
      if (piece < Finisher::kPieces && (is_hurried || step % 2 == threadIdx.x / kThreads)) finisher.finish(piece++);
    });
    finish_rest();
    finisher.start(sums, corner);
    piece = 0;
  });
  finish_rest();
}

#endif

}  // namespace partita::cuda::large_tiles
