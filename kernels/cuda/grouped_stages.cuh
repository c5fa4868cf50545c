#pragma once

// How the factors of the experts' products reach shared memory, for tiles of 128 by 256.
#include "kernels/cuda/grouped_tiles.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/warpgroup.cuh"

namespace partita::cuda::grouped {

using warpgroup::kSide;
using warpgroup::Panel;

constexpr int kGroups = 2;  // warpgroups that multiply, down a tile
constexpr int kPanels = 4;  // across a tile
constexpr int kMultiplyingThreads = kGroups * warpgroup::kThreads;

// A factor's rows are the tile's rows or columns, 64 to a panel, or else they are the terms of the sums.
struct Stage {
  Panel left[kGroups];
  Panel right[kPanels];
};

// On Hopper a further warpgroup does nothing but copy, through a longer ring.
constexpr int count_stages(bool has_wgmma) { return has_wgmma ? 4 : 2; }
constexpr int count_threads(bool has_wgmma) { return kMultiplyingThreads + (has_wgmma ? warpgroup::kThreads : 0); }

struct StageBarriers {
  uint64_t full[count_stages(true)];
  uint64_t empty[count_stages(true)];
};

template <typename T, Kind kKind>
using WideTile = Tile<T, kKind, kGroups * kSide, kPanels * kSide>;

// An expert without pairs takes one step, of zeros.
__device__ inline int steps_for(int depth) { return max((depth + kSide - 1) / kSide, 1); }

// kThreads threads copy the stages of a block's tiles, one after another. They go row by row, since the copy engine
// cannot gather. Without kCopiesRight, they leave the right factor to it.
template <typename T, Kind kKind, int kThreads, bool kCopiesRight = true>
class Copier {
 public:
  __device__ Copier(const Product& op, const Starts& starts, int tiles)
      : op_(op), starts_(starts), tiles_(tiles), tile_(op, starts, index_) {
    read_pairs();
  }

  __device__ bool has_more() const { return index_ < tiles_; }
  // Where the next stage's right factor starts in the stack.
  __device__ int stack_row() const { return tile_.stack_row(first_right_row()); }
  __device__ int stack_col() const { return kKind == Kind::transposing ? step_ * kSide : tile_.first_col; }

  __device__ void start(Stage& stage) {
    find_rows();
    const int left_col = kKind == Kind::gradient ? tile_.first_row : step_ * kSide;
    const int right_col = stack_col();
    if (++step_ == steps_for(tile_.depth())) {
      step_ = 0;
      index_ += gridDim.x;
      if (has_more()) tile_ = {op_, starts_, index_};
    }
    read_pairs();  // first, or they would queue behind the copies
    copy<kKind == Kind::gradient>(stage.left, lefts_, op_.left.cols, left_col);
    if (kCopiesRight) copy<kKind != Kind::transposing>(stage.right, rights_, op_.right.cols, right_col);
  }

 private:
  static constexpr int kCopiedRows = kThreads / 8;  // of a panel at a time
  static constexpr int kOfPanel = kSide / kCopiedRows;
  static constexpr int kLefts = kKind == Kind::gradient ? kOfPanel : kGroups * kOfPanel;
  static constexpr int kRights = kKind == Kind::transposing ? kPanels * kOfPanel : kOfPanel;

  __device__ static int own_row(int i) { return threadIdx.x % kThreads / 8 + i * kCopiedRows; }

  __device__ int first_right_row() const { return kKind == Kind::transposing ? tile_.first_col : step_ * kSide; }
  __device__ bool has_new_lefts() const { return kKind == Kind::gradient || step_ == 0; }
  __device__ bool has_new_rights() const { return kCopiesRight && (kKind != Kind::transposing || step_ == 0); }

  // A step before they are used, so that nothing waits for them.
  __device__ void read_pairs() {
    if (!has_new_lefts()) return;
#pragma unroll
    for (int i = 0; i < kLefts; ++i)
      pairs_[i] = tile_.left_key((kKind == Kind::gradient ? step_ * kSide : tile_.first_row) + own_row(i));
  }

  __device__ void find_rows() {
    if (has_new_lefts()) {
#pragma unroll
      for (int i = 0; i < kLefts; ++i) lefts_[i] = tile_.left_row(pairs_[i]);
    }
    if (has_new_rights()) {
#pragma unroll
      for (int i = 0; i < kRights; ++i)
        rights_[i] = tile_.right_row(kKind == Kind::gradient ? pairs_[i % kLefts] : first_right_row() + own_row(i));
    }
  }

  template <bool kRowsAreTerms, int kCount, int kRows>
  __device__ void copy(Panel (&panels)[kCount], const T* const (&rows)[kRows], int cols, int first_col) const {
    const int own_col = first_col + threadIdx.x % 8 * 8;
#pragma unroll
    for (int i = 0; i < kCount * kOfPanel; ++i) {
      const T* row = rows[i % kRows];
      const int further = kRowsAreTerms ? i / kOfPanel * kSide : 0;
      start_copy((&panels[i / kOfPanel].piece(own_row(0), threadIdx.x % 8))[i % kOfPanel * kThreads],
                 row + own_col + further, row != nullptr && own_col + further < cols);
    }
  }

  const Product& op_;
  const Starts& starts_;
  int tiles_;
  int index_ = blockIdx.x;
  int step_ = 0;
  WideTile<T, kKind> tile_;
  int pairs_[kLefts];
  const T* lefts_[kLefts];
  const T* rights_[kRights];
};

// Hands the multiplying threads their stages in order. The copies run ahead, into the next tile too. The whole block
// makes it and calls `run`. With kHasMap, the copy engine brings the weights.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <typename T, Kind kKind, bool kHasMap>
class Ring {
 public:
  __device__ Ring(const Product& op, const Starts& starts, int tiles, Stage* stages, StageBarriers& barriers)
      : op_(op), starts_(starts), tiles_(tiles), stages_(stages), barriers_(barriers) {
    if (threadIdx.x < kStages) {
      hopper::make_barrier(full(threadIdx.x), warpgroup::kThreads + (kHasMap ? 1 : 0));
      hopper::make_barrier(empty(threadIdx.x), kMultiplyingThreads / kWarp);
    }
    __syncthreads();
  }

  template <typename Multiply>
  __device__ void run(const CUtensorMap& weights, Multiply multiply) {
    if (uniform(threadIdx.x / warpgroup::kThreads) < kGroups) {
      hopper::take_registers<208>();
      return multiply();
    }
    hopper::keep_registers<88>();
    for (Copier<T, kKind, warpgroup::kThreads, !kHasMap> copier(op_, starts_, tiles_); copier.has_more(); ++turn_) {
      hopper::await_phase(empty(turn_), (turn_ / kStages + 1) % 2);
      Stage& stage = stages_[turn_ % kStages];
      if (kHasMap && threadIdx.x == kMultiplyingThreads) {
        hopper::arrive_expecting(full(turn_), sizeof(stage.right));
        hopper::copy_box(shared_address(stage.right), full(turn_), weights, copier.stack_row(),
                         copier.stack_col() / kSide, hopper::Keep::as_usual);
      }
      copier.start(stage);
      asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full(turn_)) : "memory");
    }
    group_copies();
    finish_copy_groups<0>();
  }

  __device__ const Stage& next() {
    hopper::await_phase(full(turn_), turn_ / kStages % 2);
    warpgroup::publish_panels();
    return stages_[turn_++ % kStages];
  }

  // The warp has read the stage that it took `ago` turns before the last.
  __device__ void release(int ago) const {
    if (threadIdx.x % kWarp == 0) hopper::arrive_in_cluster(empty(turn_ - 1 - ago), 0);
  }

 private:
  static constexpr int kStages = count_stages(true);

  __device__ uint32_t full(unsigned turn) const { return shared_address(&barriers_.full[turn % kStages]); }
  __device__ uint32_t empty(unsigned turn) const { return shared_address(&barriers_.empty[turn % kStages]); }

  const Product& op_;
  const Starts& starts_;
  int tiles_;
  Stage* stages_;
  StageBarriers& barriers_;
  unsigned turn_ = 0;
};
#else
template <typename T, Kind kKind, bool kHasMap>
class Ring {
 public:
  __device__ Ring(const Product& op, const Starts& starts, int tiles, Stage* stages, StageBarriers& /*barriers*/)
      : copier_(op, starts, tiles), stages_(stages) {
    start_copying();
  }

  template <typename Multiply>
  __device__ void run(const CUtensorMap& /*weights*/, Multiply multiply) const {
    multiply();
  }

  __device__ const Stage& next() {
    finish_copy_groups<0>();
    __syncthreads();
    const Stage& stage = stages_[turn_++ % 2];
    start_copying();
    return stage;
  }

  __device__ void release(int /*ago*/) const {}

 private:
  __device__ void start_copying() {
    if (copier_.has_more()) copier_.start(stages_[turn_ % 2]);
    group_copies();
  }

  Copier<T, kKind, kMultiplyingThreads> copier_;
  Stage* stages_;
  unsigned turn_ = 0;
};
#endif

}  // namespace partita::cuda::grouped
