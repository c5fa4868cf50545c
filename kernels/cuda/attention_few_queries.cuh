// Cached attention for a block of up to sixteen queries, as in decoding. It does the sums of attention_mma.cu in the
// same order, so the bits are the same, but divides them differently. Each warp scores a quarter of a tile's keys, and
// then, with all of the scores, adds up a quarter of the values' columns.
#pragma once

#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/attention_panels.cuh"
#include "kernels/cuda/streaming.cuh"

namespace partita::cuda::warpgroup {

constexpr int kFewQueries = 16;

// In shared memory, before the ring of tiles.
struct alignas(Panel) FewQueriesMemory {
  static constexpr int kTiles = 16;  // whose slots are known at a time

  float scores[2][kFewQueries][kSide + 8];  // of two tiles; the spare columns put neighbouring rows on different banks
  Run<uint32_t, kRowsOfThread> slots[kTiles][kSide / kRowsOfThread];  // those of a thread's rows lie together
};

// Tiles of keys and of values pass through one ring, with the keys a tile ahead: K0, K1, V0, K2, V1, and so on.
template <typename T, int kPanels>
class TileRing {
 public:
  using Tile = Panel[kPanels];

  // Its two sizes. More than twelve tiles would be copied before their slots.
  static constexpr int kShallow = 4;
  static constexpr int kDeep = kPanels == 4 ? kShallow : 12 / kPanels;

  __device__ TileRing(const ItemBlock& block, FewQueriesMemory& memory, int size)
      : keys_(block.memory_rows<T>(false)), to_values_(block.key_width()), memory_(memory), size_(size) {
    const Range seen = block.partners_of_any();
    first_key_ = seen.first / kSide * kSide;
    end_ = seen.end;
    keys_.data = opaque(keys_.data + own_col());
    keys_.fresh = opaque(keys_.fresh + own_col());
#pragma unroll 1
    for (int tile = threadIdx.x / kSide; tile < min(count(), FewQueriesMemory::kTiles); tile += kThreads / kSide)
      start_copying_slot(tile);
    finish_copies();
    __syncthreads();
  }

  __device__ int count() const { return max(end_ - first_key_ + kSide - 1, 0) / kSide; }
  __device__ int first_key_of(int tile) const { return first_key_ + tile * kSide; }

  // Fills the ring, and awaits the previous kernel before the first copy that may depend on it.
  __device__ void fill(bool is_settled) {
    const int fresh_tile = keys_.fresh_key < 0 ? size_ : (keys_.fresh_key - first_key_) / kSide;
    const int unsettled = is_settled ? max(2 * fresh_tile - 1, 0) : 0;
    if (is_settled && size_ == kDeep && gridDim.x * gridDim.y * kPanels <= kMostPrefetchingPanels)
      prefetch_later_tiles();
#pragma unroll 1
    for (int place = 0; place < size_; ++place) {
      if (place == unsettled) await_predecessor();
      const bool is_of_values = place > 0 && place % 2 == 0;
      start(is_of_values ? place / 2 - 1 : (place + 1) / 2, is_of_values ? to_values_ : 0);
    }
    await_predecessor();
  }

  __device__ const Tile& await_first_keys() {
    await<1>();
    return take();
  }

  // Waits for the keys of the tile after `tile`, and for the values of `tile`, and reuses the room of all before them.
  __device__ void advance(int tile) {
    await<4>();
    if (tile > 0) {
      if (threadIdx.x < kSide && first_key_of(tile - 1 + FewQueriesMemory::kTiles) < end_)
        start_copying_slot(tile - 1 + FewQueriesMemory::kTiles);
      start(tile + size_ / 2, 0);
    }
    start(tile + size_ / 2 - 1, to_values_);
  }
  // The tiles in the order of the ring.
  __device__ const Tile& take() { return next_in_ring(taken_); }

 private:
  // Blocks that are too few to keep the memory busy ask the second-level cache for what their ring cannot hold.
  static constexpr int kMostPrefetchingPanels = 128;

  __device__ static int own_col() { return threadIdx.x % 8 * 8; }

  template <int kOldest>
  __device__ void await() const {
    size_ == kDeep ? finish_copy_groups<kDeep - kOldest>() : finish_copy_groups<kShallow - kOldest>();
    __syncthreads();
  }

  __device__ Tile& next_in_ring(int& place) const {
    Tile& tile = reinterpret_cast<Tile*>(&memory_ + 1)[place];
    place = place + 1 == size_ ? 0 : place + 1;
    return tile;
  }

  __device__ uint32_t& own_slot(unsigned tile) const {
    return memory_.slots[tile % FewQueriesMemory::kTiles][threadIdx.x % (kSide / kRowsOfThread)]
        .values[threadIdx.x % kSide / (kSide / kRowsOfThread)];
  }

  __device__ void start_copying_slot(int tile) const {
    const int key = first_key_of(tile) + threadIdx.x % kSide;
    start_copy(own_slot(tile), keys_.slots + key, key < end_);
  }

  __device__ void prefetch_later_tiles() const {
#pragma unroll 1
    for (int tile = kDeep / 2 - 1; tile < min(count(), FewQueriesMemory::kTiles); ++tile) {
      const T* row =
          keys_.data - own_col() + uint64_t{own_slot(tile)} * keys_.stride + threadIdx.x / kSide * to_values_;
#pragma unroll
      for (int col = 0; col < kPanels * kSide; col += kSide) prefetch(row + (col < keys_.size ? col : 0));
    }
  }

  // `col` tells keys from values. This is the inner loop's longest part, so it has no branch for each row.
  __device__ void start(unsigned tile, int col) {
    Tile& target = next_in_ring(filled_);
    if (first_key_of(tile) < end_) {
      const auto slots = memory_.slots[tile % FewQueriesMemory::kTiles][threadIdx.x / 8];
      const auto* const stored = reinterpret_cast<const std::byte*>(keys_.data + col);
      const auto* const fresh = reinterpret_cast<const std::byte*>(opaque(keys_.fresh + col));
      const uint32_t own = early(shared_address(&target[0].piece(staged_row(0), threadIdx.x % 8)));
      const auto slot_bytes = static_cast<uint32_t>(keys_.stride * sizeof(T));
#pragma unroll
      for (int i = 0; i < kRowsOfThread; ++i) {
        const int key = first_key_of(tile) + staged_row(i);
        const std::byte* row = opaque(stored + uint64_t{slots.values[i]} * slot_bytes);
        if (key == keys_.fresh_key) row = fresh;
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          start_streaming(own + panel * sizeof(Panel) + i * kThreads * sizeof(uint4), row + panel * kSide * sizeof(T),
                          key < end_ && panel * kSide + own_col() < keys_.size);
        }
      }
    }
    group_copies();
  }

  CachedRows<T> keys_;  // from this thread's column
  int to_values_;
  FewQueriesMemory& memory_;
  int size_;
  int first_key_;
  int end_;
  int filled_ = 0;
  int taken_ = 0;
};

// A thread has the query of row lane / 4, and with two halves, that of the row eight further.
template <typename T, int kPanels, int kHalves>
class FewQueries {
  using Tile = Panel[kPanels];
  using Scores = float[kFewQueries][kSide + 8];

  // Of this warp's sixteen columns in each panel, as `mma` lays them out.
  struct Results {
    float sums[2 * kPanels][4] = {};
    SoftmaxState states[kHalves];
  };

 public:
  __device__ FewQueries(const CachedAttentionOp& op, const ItemBlock& block, const HeadBias<T>& bias)
      : op_(op), block_(block), own_{{op, block, bias, row(0)}, {op, block, bias, row(kHalves - 1)}} {}

  __device__ void run(FewQueriesMemory& memory, int ring_size) {
    TileRing<T, kPanels> ring(block_, memory, ring_size);
    ring.fill(op_.is_cache_settled);
#pragma unroll
    for (int half = 0; half < kHalves; ++half) own_[half].load(queries_[half]);
    block_.store_fresh_key<T>();
    score(ring.await_first_keys(), ring.first_key_of(0), memory.scores[0]);
    Results earlier;
    const int tiles = ring.count();
    for (int tile = 0; tile < tiles;) {
      const bool is_first = tile == 0;
      Results results;
      do {
        ring.advance(tile);
        const Tile& keys = ring.take();
        const Tile& values = ring.take();
        // These two are independent, so each runs while the other waits. Scores past the last tile are never read.
        float next[2][4];
        multiply(keys, next);
        add_values(results, memory.scores[tile % 2], values);
        ++tile;
        keep(next, ring.first_key_of(tile), memory.scores[tile % 2]);
      } while (tile < tiles && ring.first_key_of(tile) % kSegmentKeys != 0);
      end_segment(earlier, results, is_first);
    }
    finish_copies();
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      own_[half].store(earlier.sums, half, earlier.states[half],
                       [](int i) { return i / 2 * kSide + 16 * warp() + i % 2 * 8; });
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int warp() { return threadIdx.x / kWarp; }
  __device__ static int row(int half) { return lane() / 4 + 8 * half; }

  // sums += left * right, where the left factor's sixteen columns are left[half][2 * step] and the next.
  template <int kCount>
  __device__ static void add_product(float (&sums)[4], const uint32_t (&left)[kHalves][kCount], int step, uint32_t b0,
                                     uint32_t b1) {
    const auto lower = [&](int i) { return kHalves == 2 ? left[kHalves - 1][i] : 0; };
    mma<T>(sums, left[0][2 * step], lower(2 * step), left[0][2 * step + 1], lower(2 * step + 1), b0, b1);
  }

  __device__ void multiply(const Tile& keys, float (&products)[2][4]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) products[i / 4][i % 4] = 0;
#pragma unroll
    for (int step = 0; step < kPanels * kSteps; ++step) {
      const uint4 b = load_matrices<false>(
          keys[step / kSteps].piece(16 * warp() + lane() / 16 * 8 + lane() % 8, step % kSteps * 2 + lane() / 8 % 2));
      add_product(products[0], queries_, step, b.x, b.y);
      add_product(products[1], queries_, step, b.z, b.w);
    }
  }

  __device__ void keep(const float (&products)[2][4], int first_key, Scores& scores) const {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const auto& [low, high] = products;
      const float4 four = own_[half].adjusted({low[2 * half], low[2 * half + 1], high[2 * half], high[2 * half + 1]},
                                              first_key + 16 * warp());
      float* const target = &scores[row(half)][16 * warp() + lane() % 4 * 2];
      *reinterpret_cast<float2*>(target) = {four.x, four.y};
      *reinterpret_cast<float2*>(target + 8) = {four.z, four.w};
    }
  }

  __device__ void score(const Tile& keys, int first_key, Scores& scores) const {
    float products[2][4];
    multiply(keys, products);
    keep(products, first_key, scores);
  }

  __device__ void add_values(Results& results, const Scores& scores, const Tile& values) const {
    const float scale = op_.heads.score_scale * kLog2E;
    uint32_t weights[kHalves][8];
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      float2 own[8];
      float largest = -INFINITY;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        own[i] = *reinterpret_cast<const float2*>(&scores[row(half)][8 * i + lane() % 4 * 2]);
        largest = fmaxf(largest, fmaxf(own[i].x, own[i].y));
      }
      SoftmaxState& state = results.states[half];
      const float decay = state.raise_to(__fmul_rn(reduce_lanes<4>(largest, Maximum()), scale));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float first = state.weigh(own[i].x, scale);
        weights[half][i] = pack<T>(first, state.weigh(own[i].y, scale));
      }
#pragma unroll
      for (int i = 0; i < 4 * kPanels; ++i) results.sums[i / 2][2 * half + i % 2] *= decay;
    }
#pragma unroll
    for (int i = 0; i < kSteps * kPanels; ++i) {
      const int step = i / kPanels;
      const int panel = i % kPanels;
      const uint4 b = load_matrices<true>(values[panel].piece(16 * step + lane() % 16, 2 * warp() + lane() / 16));
      add_product(results.sums[2 * panel], weights, step, b.x, b.y);
      add_product(results.sums[2 * panel + 1], weights, step, b.z, b.w);
    }
  }

  __device__ static void end_segment(Results& earlier, Results& later, bool is_first) {
#pragma unroll
    for (SoftmaxState& state : later.states) state.total = reduce_lanes<4>(state.total, Sum());
    if (is_first) {
      earlier = later;
      return;
    }
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const SoftmaxState::Merge merge = earlier.states[half].append(later.states[half], 1);
#pragma unroll
      for (int i = 0; i < 4 * kPanels; ++i) {
        float& sum = earlier.sums[i / 2][2 * half + i % 2];
        sum = merge(sum, later.sums[i / 2][2 * half + i % 2]);
      }
    }
  }

  const CachedAttentionOp& op_;
  const ItemBlock& block_;
  LaneQuery<T> own_[2];  // with one half, the second is not used
  uint32_t queries_[kHalves][8 * kPanels];
};

}  // namespace partita::cuda::warpgroup
