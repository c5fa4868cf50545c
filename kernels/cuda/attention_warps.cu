// Cached attention for a step of very many decoded tokens. A short row is mostly set-up and waiting, so here one warp
// does a block's share by itself, and four times as many are under way. The sums are those of attention_mma.cu, in the
// same order, so the bits are the same.
#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/attention_panels.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/streaming.cuh"

namespace partita::cuda {
namespace {

using namespace warpgroup;

constexpr int kMostQueries = 8;
constexpr int kFewestWarpsOfProcessor = 5;  // with fewer, whole blocks finish sooner
constexpr int kBlocksOfProcessor = 4;
constexpr int kHalfKeys = kSide / 2;

// Half a tile of keys or values, in the swizzle of a Panel.
template <int kPanels>
struct alignas(128) HalfTile {
  __device__ const uint4& piece(int panel, int row, int index) const { return pieces[panel][row][index ^ row % 8]; }

  uint4 pieces[kPanels][kHalfKeys][8];
};

// A block's warps take neighbouring items, for the same heads.
template <int kPanels>
struct Shared {
  static constexpr int kWarps = 4 / kPanels;
  static constexpr int kRingSize = 3;

  HalfTile<kPanels> rings[kWarps][kRingSize];
  alignas(16) const void* rows[kWarps][kSide];  // where each key of the next tile lies
};

// A thread has the query of row lane / 4. The halves of a tile's keys, and then of its values, pass through a ring.
template <typename T, int kPanels, bool kHasBeams>
class WarpAttention {
  using Half = HalfTile<kPanels>;

  struct Results {
    float sums[8 * kPanels][4] = {};
    SoftmaxState state;
  };

 public:
  __device__ WarpAttention(const CachedAttentionOp& op, const ItemBlock& block, const HeadBias<T>& bias)
      : op_(op),
        block_(block),
        memory_(shared_after<T, Shared<kPanels>>(op.bias)),
        keys_(block.memory_rows<T>(false)),
        seen_(block.partners_of_any()),
        query_(op, block, bias, lane() / 4) {}

  __device__ void run() {
    const int start = seen_.first / kSide * kSide;
    read_slots(start);
    await_predecessor();
    find_rows(start);
#pragma unroll 1
    for (int i = 0; i < Shared<kPanels>::kRingSize; ++i) start_copying(start, i % 2, i / 2 * block_.key_width());
    query_.load(queries_);
    block_.store_fresh_key<T>(lane(), kWarp);

    Results earlier;
    for (int first_key = start; first_key < seen_.end;) {
      const bool is_first = first_key == start;
      Results results;
      do {
        float4 scores[kSteps];
        score(await_half(), first_key, &scores[0]);
        start_copying(first_key, 1, block_.key_width());
        score(await_half(), first_key + kHalfKeys, &scores[2]);
        first_key += kSide;
        find_rows(first_key);
        start_copying(first_key, 0, 0);
        const Factor weights = weigh(scores, results);
        add_values(&weights.steps[0], await_half(), results);
        start_copying(first_key, 1, 0);
        add_values(&weights.steps[2], await_half(), results);
        start_copying(first_key, 0, block_.key_width());
      } while (first_key < seen_.end && first_key % kSegmentKeys != 0);
      results.state.total = reduce_lanes<4>(results.state.total, Sum());
      is_first ? void(earlier = results) : append(earlier, results);
    }
    query_.store(earlier.sums, 0, earlier.state, [](int i) { return 8 * i; });
  }

 private:
  __device__ static unsigned lane() { return threadIdx.x % kWarp; }
  __device__ static unsigned warp() { return threadIdx.x / kWarp; }

  __device__ void read_slots(int first_key) {
#pragma unroll
    for (int i = 0; i < 2; ++i) slots_[i] = keys_.slot_of(first_key + 2 * lane() + i);
  }

  __device__ void find_rows(int first_key) {
    if (first_key >= seen_.end) return;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2; ++i) memory_.rows[warp()][2 * lane() + i] = keys_.at(first_key + 2 * lane() + i, slots_[i]);
    read_slots(first_key + kSide);
  }

  // Into the ring's oldest place. Eight lanes copy eight neighbouring rows. `col` tells keys from values.
  __device__ void start_copying(int first_key, int half, int col) {
    __syncwarp();
    const int first_row = lane() / 8 * 8;
    const int own_col = lane() % 8 * 8;
    if (first_key < seen_.end) {
      const auto rows = reinterpret_cast<const Run<const T*, 8>&>(memory_.rows[warp()][half * kHalfKeys + first_row]);
      const uint32_t target = early(shared_address(&memory_.rings[warp()][oldest_].piece(0, first_row, lane() % 8)));
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const int count =
            panel * kSide + own_col < keys_.size ? seen_.end - first_key - half * kHalfKeys - first_row : 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          start_streaming<kHasBeams>((target ^ i * sizeof(uint4)) + (panel * kHalfKeys + i) * kSide * sizeof(T),
                                     rows.values[i] + (col + own_col) + panel * kSide, i < count);
        }
      }
    }
    group_copies();
    oldest_ = oldest_ + 1 == Shared<kPanels>::kRingSize ? 0 : oldest_ + 1;
  }

  __device__ const Half& await_half() const {
    finish_copy_groups<Shared<kPanels>::kRingSize - 1>();
    __syncwarp();
    return memory_.rings[warp()][oldest_];
  }

  // A four for each sixteen keys.
  __device__ void score(const Half& keys, int first_key, float4* scores) const {
    float products[4][4] = {};
#pragma unroll
    for (int i = 0; i < kPanels * kSteps * 2; ++i) {
      const int step = i / 2;
      const int part = i % 2;
      const uint4 b = load_matrices<false>((
          &keys.piece(step / kSteps, lane() / 16 * 8 + lane() % 8, step % kSteps * 2 + lane() / 8 % 2))[part * 16 * 8]);
      mma<T>(products[2 * part], queries_[2 * step], 0, queries_[2 * step + 1], 0, b.x, b.y);
      mma<T>(products[2 * part + 1], queries_[2 * step], 0, queries_[2 * step + 1], 0, b.z, b.w);
    }
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const float(&low)[4] = products[2 * part];
      const float(&high)[4] = products[2 * part + 1];
      scores[part] = query_.adjusted({low[0], low[1], high[0], high[1]}, first_key + 16 * part);
    }
  }

  __device__ Factor weigh(const float4 (&scores)[kSteps], Results& results) const {
    const float scale = op_.heads.score_scale * kLog2E;
    float largest = -INFINITY;
#pragma unroll
    for (const float4& four : scores) largest = fmaxf(largest, largest_of(four));
    const float decay = results.state.raise_to(__fmul_rn(reduce_lanes<4>(largest, Maximum()), scale));
#pragma unroll
    for (int i = 0; i < 16 * kPanels; ++i) results.sums[i / 2][i % 2] *= decay;
    Factor factor;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const float4 weights = results.state.weigh(scores[step], scale);
      factor.steps[step] = {pack<T>(weights.x, weights.y), 0, pack<T>(weights.z, weights.w), 0};
    }
    return factor;
  }

  __device__ static void add_values(const uint4* weights, const Half& values, Results& results) {
#pragma unroll
    for (int i = 0; i < 2 * kPanels * kSteps; ++i) {
      const int step = i / (kPanels * kSteps);
      const int part = i % (kPanels * kSteps);
      const uint4& a = weights[step];
      const uint4 b = load_matrices<true>(
          (&values.piece(part / kSteps, lane() % 16, part % kSteps * 2 + lane() / 16))[step * 16 * 8]);
      mma<T>(results.sums[2 * part], a.x, a.y, a.z, a.w, b.x, b.y);
      mma<T>(results.sums[2 * part + 1], a.x, a.y, a.z, a.w, b.z, b.w);
    }
  }

  __device__ static void append(Results& earlier, const Results& later) {
    const SoftmaxState::Merge merge = earlier.state.append(later.state, 1);
#pragma unroll
    for (int i = 0; i < 16 * kPanels; ++i)
      earlier.sums[i / 2][i % 2] = merge(earlier.sums[i / 2][i % 2], later.sums[i / 2][i % 2]);
  }

  const CachedAttentionOp& op_;
  const ItemBlock& block_;
  Shared<kPanels>& memory_;
  CachedRows<T> keys_;
  Range seen_;
  LaneQuery<T> query_;
  uint32_t queries_[8 * kPanels];
  int slots_[2];
  int oldest_ = 0;
};

template <typename T, int kPanels, bool kHasBeams>
__global__ void __launch_bounds__(Shared<kPanels>::kWarps* kWarp, kBlocksOfProcessor)
    warp_attention_kernel(const __grid_constant__ CachedAttentionOp op) {
  constexpr int kWarps = Shared<kPanels>::kWarps;
  admit_successor();
  const HeadBias<T> bias(op.bias, ItemBlock(op, {}, blockIdx.x).head);
  __syncthreads();
  for_each_item(op, uniform(blockIdx.y * kWarps + threadIdx.x / kWarp), gridDim.y * kWarps,
                [&](const AttentionItem& item) {
                  for (ItemBlock block(op, item, blockIdx.x); block.row_count() > 0; block.skip_rows(kMostQueries))
                    WarpAttention<T, kPanels, kHasBeams>(op, block, bias).run();
                });
}

template <typename T, int kPanels>
bool try_launch(Queue& queue, const CachedAttentionOp& op) {
  constexpr int kWarps = Shared<kPanels>::kWarps;
  dim3 grid = grid_of(op);
  size_t bytes = HeadBias<T>::shared_bytes(op.bias) + alignof(Panel) + sizeof(Shared<kPanels>);
  if (int64_t{grid.x} * grid.y < kFewestWarpsOfProcessor * queue.gpu.multiprocessors || bytes > queue.gpu.shared_bytes)
    return false;
  grid.y = ceil_div(grid.y, kWarps);
  // With wider heads, a block holds too few of a search's beams.
  const auto kernel =
      op.work.has_beams ? warp_attention_kernel<T, kPanels, kPanels == 1> : warp_attention_kernel<T, kPanels, false>;
  bytes = spread_by_shared(queue.gpu, grid, bytes);
  reserve_shared(kernel, bytes);
  launch(queue, kernel, grid, kWarps * kWarp, bytes, op);
  return true;
}

}  // namespace

// Whole blocks are better for long rows and wide items. Partial results tell of those, and so does a source, whose
// beams share one item.
bool try_attend_by_warps(Queue& queue, const CachedAttentionOp& op) {
  const int panels = panels_of(op.heads);
  if (!op.causal || !op.is_cache_settled || !op.work.first_partials.empty() || panels > 2 ||
      AttentionWork::heads_in_block(op.heads, op.bias.table.rows > 0) > kMostQueries)
    return false;
  bool launched = false;
  with_narrow_type(op.output.dtype, [&]<typename T>(T) {
    launched = panels == 1 ? try_launch<T, 1>(queue, op) : try_launch<T, 2>(queue, op);
  });
  return launched;
}

}  // namespace partita::cuda
