// Cached attention for a step of very many decoded tokens. A short row is mostly set-up and waiting, so here one warp
// does a block's share by itself, and three times as many are under way. The sums are those of attention_mma.cu, in the
// same order, so the bits are the same.
#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/attention_panels.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

using namespace warpgroup;

constexpr int kMostQueries = 8;
constexpr int kFewestWarpsOfProcessor = 5;  // with fewer, whole blocks finish sooner

// A block's warps take neighbouring items, for the same heads.
template <int kPanels>
struct Shared {
  static constexpr int kWarps = 4 / kPanels;

  Panel keys[kWarps][kPanels];
  Panel values[kWarps][kPanels];
  alignas(16) const void* rows[kWarps][kSide];  // where each key of the next tile lies
};

// A thread has the query of row lane / 4. The next keys are copied while values are added, and the other way round.
template <typename T, int kPanels>
class WarpAttention {
  using Tile = Panel[kPanels];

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
    Tile& keys = memory_.keys[warp()];
    Tile& values = memory_.values[warp()];
    const int start = seen_.first / kSide * kSide;
    read_slots(start);
    await_predecessor();
    find_rows(start);
    start_copying(keys, start, 0);
    start_copying(values, start, block_.key_width());
    query_.load(queries_);
    block_.store_fresh_key<T>(lane(), kWarp);

    Results earlier;
    for (int first_key = start; first_key < seen_.end;) {
      const bool is_first = first_key == start;
      Results results;
      do {
        float4 scores[kSteps];
        await_tile();
        score(keys, first_key, scores);
        first_key += kSide;
        find_rows(first_key);
        start_copying(keys, first_key, 0);
        Factor weights = weigh(scores, results);
        await_tile();
        add_values(weights, values, results);
        start_copying(values, first_key, block_.key_width());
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
#pragma unroll
    for (int i = 0; i < 2; ++i) memory_.rows[warp()][2 * lane() + i] = keys_.at(first_key + 2 * lane() + i, slots_[i]);
    read_slots(first_key + kSide);
  }

  // Eight lanes copy sixteen neighbouring rows. `col` tells keys from values.
  __device__ void start_copying(Tile& target, int first_key, int col) const {
    __syncwarp();
    const int first_row = lane() / 8 * 16;
    const int own_col = lane() % 8 * 8;
    if (first_key < seen_.end) {
      const auto rows = reinterpret_cast<const Run<const T*, 16>&>(memory_.rows[warp()][first_row]);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const int count = panel * kSide + own_col < keys_.size ? seen_.end - first_key - first_row : 0;
#pragma unroll
        for (int i = 0; i < 16; ++i)
          start_copy((&target[panel].piece(i, lane() % 8))[first_row * 8],
                     rows.values[i] + (col + own_col) + panel * kSide, i < count);
      }
    }
    group_copies();
  }

  __device__ static void await_tile() {
    finish_copy_groups<1>();
    __syncwarp();
  }

  __device__ void score(const Tile& keys, int first_key, float4 (&scores)[kSteps]) const {
    float products[2 * kSteps][4] = {};
#pragma unroll
    for (int i = 0; i < kPanels * kSteps * kSteps; ++i) {
      const int step = i / kSteps;
      const int part = i % kSteps;
      const uint4 b = load_matrices<false>((
          &keys[step / kSteps].piece(lane() / 16 * 8 + lane() % 8, step % kSteps * 2 + lane() / 8 % 2))[part * 16 * 8]);
      mma<T>(products[2 * part], queries_[2 * step], 0, queries_[2 * step + 1], 0, b.x, b.y);
      mma<T>(products[2 * part + 1], queries_[2 * step], 0, queries_[2 * step + 1], 0, b.z, b.w);
    }
#pragma unroll
    for (int part = 0; part < kSteps; ++part) {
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

  __device__ static void add_values(const Factor& weights, const Tile& values, Results& results) {
#pragma unroll
    for (int i = 0; i < kSteps * kPanels * kSteps; ++i) {
      const int step = i / (kPanels * kSteps);
      const int part = i % (kPanels * kSteps);
      const uint4& a = weights.steps[step];
      const uint4 b = load_matrices<true>(
          (&values[part / kSteps].piece(lane() % 16, part % kSteps * 2 + lane() / 16))[step * 16 * 8]);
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
};

template <typename T, int kPanels>
__global__ void __launch_bounds__(Shared<kPanels>::kWarps* kWarp, 3)
    warp_attention_kernel(const __grid_constant__ CachedAttentionOp op) {
  constexpr int kWarps = Shared<kPanels>::kWarps;
  admit_successor();
  const HeadBias<T> bias(op.bias, ItemBlock(op, {}, blockIdx.x).head);
  __syncthreads();
  for_each_item(op, uniform(blockIdx.y * kWarps + threadIdx.x / kWarp), gridDim.y * kWarps,
                [&](const AttentionItem& item) {
                  for (ItemBlock block(op, item, blockIdx.x); block.row_count() > 0; block.skip_rows(kMostQueries))
                    WarpAttention<T, kPanels>(op, block, bias).run();
                });
}

template <typename T, int kPanels>
bool try_launch(Queue& queue, const CachedAttentionOp& op) {
  constexpr int kWarps = Shared<kPanels>::kWarps;
  dim3 grid = grid_of(op);
  const size_t bytes = HeadBias<T>::shared_bytes(op.bias) + alignof(Panel) + sizeof(Shared<kPanels>);
  if (int64_t{grid.x} * grid.y < kFewestWarpsOfProcessor * queue.gpu.multiprocessors || bytes > queue.gpu.shared_bytes)
    return false;
  grid.y = ceil_div(grid.y, kWarps);
  reserve_shared(warp_attention_kernel<T, kPanels>, bytes);
  launch(queue, warp_attention_kernel<T, kPanels>, grid, kWarps * kWarp, bytes, op);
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
