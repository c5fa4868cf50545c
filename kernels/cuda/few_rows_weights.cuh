// How the weights of linear_few_rows.cu reach shared memory: through a ring of stages for each warp that sums.
#pragma once

#include "kernels/cuda/few_rows.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/streaming.cuh"

namespace partita::cuda::few_rows {

constexpr int kTileRows = 16;  // of the weight

// In slices of 64 terms, with the copy engine's swizzle: the pieces of one column lie on different banks.
struct alignas(1024) Stage {
  static constexpr int kSlices = kStageTerms / 64;
  static constexpr int kSliceBytes = kTileRows * 128;

  // In bytes.
  static constexpr uint32_t place_of(int row, int piece) {
    return piece / 8 * kSliceBytes + row * 128 + (piece % 8 ^ row % 8) * 16;
  }

  uint4 pieces[kSlices][kTileRows][8];
};

// The memory serves requests in turn, so every byte on its way delays the few loads that a step is waiting for. These
// amounts are for a block, and were chosen by timing on an H100.
struct Pace {
  Pace() = default;
  Pace(int64_t stage_bytes, int stages) {
    const auto in_stages = [&](int kib) { return static_cast<int>(ceil_div(kib << 10, stage_bytes)); };
    early_window = std::min(in_stages(24), stages);
    window = std::min(in_stages(48), stages);
    cache_window = in_stages(16);
    cached = in_stages(128);
    lead = static_cast<int>((48 << 10) / stage_bytes);
  }

  // In stages of one ring.
  int early_window = 0;  // on their way at a time, while the block waits for the previous kernel
  int window = 0;        // the same afterwards
  int cache_window = 0;  // the same for those that go only as far as the second-level cache
  int cached = 0;        // the most of those
  int lead = 0;          // still to be asked of the memory when the next kernel may start
};

struct Arguments : Op {
  Tensor weight;
  int tiles = 0;
  int summers = 0;
  int stages = 0;  // of each
  Pace pace;

  // When gated, a tile's second eight rows are the up projection of its first eight.
  constexpr int tile_cols() const { return gated ? kTileRows / 2 : kTileRows; }
};

#if __CUDA_ARCH__ >= 800

// One warp's place in a ring of stages. A stage is full once a warp's copies have landed, and empty once another has
// read it. Addresses are in shared memory.
class Ring {
 public:
  struct Barriers {
    uint64_t full;
    uint64_t empty;
  };

  __device__ Ring(uint32_t stages, uint32_t barriers, int size) : stages_(stages), barriers_(barriers), size_(size) {}

  // `fillers` is the number of threads that announce a stage's copies.
  __device__ static void prepare(Barriers& barriers, int fillers) {
    asm volatile(
        "mbarrier.init.shared.b64 [%0], %1; mbarrier.init.shared.b64 [%0 + 8], 1;" ::"r"(shared_address(&barriers)),
        "r"(fillers)
        : "memory");
  }

  __device__ uint32_t stage() const { return stages_ + place_ * sizeof(Stage); }
  __device__ uint32_t full() const { return barriers_ + place_ * sizeof(Barriers); }
  __device__ void await_empty() const { await(empty(), parity_ ^ 1); }
  __device__ void await_full() const { await(full(), parity_); }
  __device__ bool is_full() const {
    uint32_t ended;
    asm volatile("{ .reg .pred ended; mbarrier.test_wait.parity.shared.b64 ended, [%1], %2; selp.u32 %0, 1, 0, ended; }"
                 : "=r"(ended)
                 : "r"(full()), "r"(parity_)
                 : "memory");
    return ended != 0;
  }
  // After a __syncwarp.
  __device__ void release() const {
    if (threadIdx.x % kWarp == 0)
      asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(empty()) : "memory");
  }
  __device__ void advance() {
    const bool wraps = ++place_ == size_;
    place_ = wraps ? 0 : place_;
    parity_ ^= wraps ? 1 : 0;
  }

 private:
  __device__ uint32_t empty() const { return full() + offsetof(Barriers, empty); }

#if __CUDA_ARCH__ >= 900
#define PARTITA_WAIT "try_wait"
#else
#define PARTITA_WAIT "test_wait"
#endif
  __device__ static void await(uint32_t barrier, int parity) {
    asm volatile("{ .reg .pred ended; again: mbarrier." PARTITA_WAIT
                 ".parity.shared.b64 ended, [%0], %1; @!ended bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
  }
#undef PARTITA_WAIT

  uint32_t stages_;
  uint32_t barriers_;
  int size_;
  int place_ = 0;
  int parity_ = 0;
};

// The weight's last row stands in for rows beyond it.
template <typename T>
__device__ inline const T* row_of_tile(const Arguments& op, int tile, int row) {
  const int width = op.output.cols;
  const int col = min(tile * op.tile_cols() + (op.gated ? row % 8 : row), width - 1);
  return row_of<T>(op.weight, col + (op.gated && row >= 8 ? width : 0));
}

// Two ways for a warp to fill a ring's stage, with the steps of each tile in order. This one serves any weight.
template <typename T>
class LaneCopier {
 public:
  static constexpr int kFillers = kWarp;

  __device__ explicit LaneCopier(const Arguments& op) : op_(op) {}

  __device__ void copy(const Ring& ring, int tile, int step) {
    const int lane = threadIdx.x % kWarp;
    if (step == 0) {
#pragma unroll
      for (int row = 0; row < kTileRows; ++row) sources_[row] = row_of_tile<T>(op_, tile, row) + lane * 8;
    }
    const int bytes = step * kStageTerms + lane * 8 < static_cast<int>(op_.weight.cols) ? 16 : 0;
    const uint32_t stage = early(ring.stage());  // as for start_streaming
#pragma unroll
    for (int row = 0; row < kTileRows; ++row) {
      asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(
                       stage + Stage::place_of(row, lane)),
                   "l"(sources_[row] + step * kStageTerms), "r"(bytes), "l"(policy_)
                   : "memory");
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(ring.full()) : "memory");
  }

 private:
  const Arguments& op_;
  uint64_t policy_ = streaming_policy();
  const T* sources_[kTileRows];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The copy engine takes a stage in one instruction. Lanes cannot keep up with the memory.
class BoxCopier {
 public:
  static constexpr int kFillers = 1;

  __device__ BoxCopier(const Arguments& op, const CUtensorMap& map) : op_(op), map_(map) {}

  __device__ void copy(const Ring& ring, int tile, int step) const {
    if (!hopper::is_elected()) return;
    hopper::arrive_expecting(ring.full(), sizeof(Stage));
    hopper::copy_box(ring.stage(), ring.full(), map_, tile * op_.tile_cols(), step * Stage::kSlices,
                     hopper::Keep::briefly);
  }

 private:
  const Arguments& op_;
  const CUtensorMap& map_;
};

#endif

// Starts to bring a stage into the second-level cache. A lane loads the start of each 256 bytes, since the end of a
// load can be awaited. Hopper's cache also has two halves, and a mere prefetch may leave the lines in the far one.
template <typename T>
__device__ inline void start_caching(const Arguments& op, int tile, int step) {
  __shared__ uint4 sink[kWarp];
  const int lane = threadIdx.x % kWarp;
  const int term = step * kStageTerms + lane % 2 * kStageTerms / 2;
  if (term >= op.weight.cols) return;
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(shared_address(&sink[lane])),
               "l"(row_of_tile<T>(op, tile, lane / 2) + term)
               : "memory");
}

// A warp copies all of one summer's weights. If the ring is full before the block `has_inputs`, the memory would be
// idle, so the last stages go to the cache meanwhile. While the block then reads those, the memory serves the next
// kernel.
template <typename T, typename Copier>
__device__ inline void copy_weights(const Arguments& op, Copier copier, Ring ring, int first_tile,
                                    const volatile bool& has_inputs) {
  const Pace& pace = op.pace;
  const int tiles_apart = gridDim.x * op.summers;
  const int count = uniform((small_quotient(op.tiles - first_tile - 1, tiles_apart) + 1) * op.steps);
  int uncached = count;
  int started = 0;
  int landed = 0;
  Ring oldest = ring;
  const auto await_window = [&](int window) {
#pragma unroll 1
    for (; started - landed >= window; ++landed, oldest.advance()) oldest.await_full();
  };
  int tile = first_tile;
  int step = 0;
  const auto copy_next = [&] {
    copier.copy(ring, tile, step);
    ring.advance();
    if (++started >= uncached - pace.lead) admit_successor();
    if (++step < op.steps) return;
    step = 0;
    tile += tiles_apart;
  };

#pragma unroll 1
  while (started < min(op.stages, count)) {
    await_window(has_inputs ? pace.window : pace.early_window);
    copy_next();
  }
  const int fewest_uncached = max(count - pace.cached, started);
  if (uncached > fewest_uncached && !has_inputs) await_window(pace.early_window);
  while (uncached > fewest_uncached && !__any_sync(kAllLanes, has_inputs)) {
#pragma unroll 1
    for (const int end = max(uncached - pace.cache_window, fewest_uncached); uncached > end;) {
      const int round = small_quotient(--uncached, op.steps);
      start_caching<T>(op, first_tile + round * tiles_apart, uncached - round * op.steps);
    }
    finish_copies();
  }
#pragma unroll 1
  while (started < count) {
    await_window(started < uncached ? pace.window : op.stages);
    ring.await_empty();
    copy_next();
  }
  finish_copies();
}

#endif

}  // namespace partita::cuda::few_rows
