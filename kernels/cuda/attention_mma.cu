// 16-bit attention on tensor cores. Each query keeps a running maximum and sum over tiles of keys, which start at
// multiples of 64 wherever the block's own keys do.
#include "kernels/cuda/attention_few_queries.cuh"
#include "kernels/cuda/attention_results.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

using namespace warpgroup;

static_assert(kSide == AttentionWork::kBlockQueries);

template <typename T, int kPanels>
struct Shared {
  Panel queries[kPanels];
  typename KeyStream<T, kPanels>::Stage stages[2];
};

// A KeyStream from the KV cache. It reads each tile's slots while the tile before is on its way.
template <typename T, int kPanels>
class CacheStream {
  using Stage = typename KeyStream<T, kPanels>::Stage;

 public:
  __device__ CacheStream(const CachedAttentionOp& /*op*/, const ItemBlock& block, Stage (&stages)[2])
      : keys_(block.memory_rows<T>(false)),
        to_values_(block.key_width()),
        seen_(block.partners_of_any()),
        stages_(stages) {
    read_slots(first());
    fetch(first());
  }

  __device__ int first() const { return seen_.first / kSide * kSide; }
  __device__ int end() const { return seen_.end; }

  __device__ void fetch(int first_key) {
    if (first_key >= end()) return;
    const auto row_at = [&](int i, int col) {
      const int key = first_key + staged_row(i);
      return key < end() ? keys_.at(key, slots_[i]) + col : nullptr;
    };
    start_gathering(stage_of(first_key).keys, keys_.size, [&](int i) { return row_at(i, 0); });
    start_gathering(stage_of(first_key).values, keys_.size, [&](int i) { return row_at(i, to_values_); });
    read_slots(first_key + kSide);
  }
  __device__ Stage& await(int first_key) const {
    finish_staging();
    return stage_of(first_key);
  }

 private:
  __device__ Stage& stage_of(unsigned first_key) const { return stages_[first_key / kSide % 2]; }
  __device__ void read_slots(int first_key) {
#pragma unroll
    for (int i = 0; i < kRowsOfThread; ++i) slots_[i] = keys_.slot_of(first_key + staged_row(i));
  }

  CachedRows<T> keys_;
  int to_values_;
  Range seen_;
  Stage* stages_;
  int slots_[kRowsOfThread];
};

template <int kPanels>
__device__ inline void store_partial(float* target, int size, const Results<kPanels>& results, int half) {
#pragma unroll
  for (int i = 0; i < kPanels * 8; ++i) {
    const float(&four)[4] = results.sums[i / 8].values[i % 8];
    const int col = i * 8 + Sums::col(0);
    if (col < size) *reinterpret_cast<float2*>(target + col) = {four[2 * half], four[2 * half + 1]};
  }
  if (Sums::col(0) == 0)
    *reinterpret_cast<float2*>(target + size) = {results.states.halves[half].maximum,
                                                 results.states.halves[half].total};
}

template <typename T, int kPanels, typename Op, typename Block>
__device__ inline void attend_block(const Op& op, const Block& block, const HeadBias<T>& bias) {
  constexpr bool kIsWhole = std::is_same_v<Op, AttentionOp>;
  auto& shared = shared_after<T, Shared<T, kPanels>>(op.bias);
  const auto queries = block.template own_rows<T>(op.queries);
  start_gathering(shared.queries, queries.size,
                  [&](int i) { return staged_row(i) < queries.count ? queries[staged_row(i)] : nullptr; });
  std::conditional_t<kIsWhole, KeyStream<T, kPanels>, CacheStream<T, kPanels>> stream(op, block, shared.stages);
  const Query own[2] = {block.query(Sums::row(0)), block.query(Sums::row(1))};
  const OwnRows rows{{own[0].position, own[1].position}, {own[0].head - block.head, own[1].head - block.head}};
  const float inverse_scale = 1 / op.heads.score_scale;
  const auto dropout = [&] {
    if constexpr (kIsWhole)
      return QueryDropout(op.dropout, block);
    else
      return nullptr;
  }();

  Results<kPanels> results;
  EarlierSegments<kPanels> earlier;
  for (int first_key = stream.first(); first_key < stream.end();) {
    const int end = min(stream.end(), (first_key / kSegmentKeys + 1) * kSegmentKeys);
    for (; first_key < end; first_key += kSide) {
      const auto& stage = stream.await(first_key);
      Sums scores;
      start_dots<T>(scores, shared.queries, stage.keys);
      stream.fetch(first_key + kSide);
      finish_products(scores);
      adjust_scores<Side::queries>(scores, block, rows, first_key, block.key_end(), bias, inverse_scale, op.heads.cap);
      results.states.weigh(scores, op.heads.score_scale * kLog2E).apply(results.sums);
      if constexpr (kIsWhole) {
        if (op.dropout.exists()) dropout.apply(scores, first_key);
      }
      Factor weights = narrow<T>(scores);
      start_adding<T>(results.sums, weights, stage.values);
      finish_products(results.sums);
    }
    results.states.end_segment();
    if (first_key >= stream.end()) break;
    earlier.add(results.sums, results.states);
    results = {};
  }
  earlier.merge_into(results);
  finish_copies();  // a window may leave a part without keys

  float scales[2];
  bool is_partial = false;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    SoftmaxState state = results.states.halves[half];
    scales[half] = state.finish<T>(op.bias, own[half].head, /*unit=*/1);
    float* const partial = block.partial_of(own[half]);
    is_partial = partial != nullptr;
    if (is_partial && own[half].exists) store_partial(partial, op.heads.size, results, half);
    if constexpr (kIsWhole) {
      if (op.log_sums.rows > 0 && Sums::col(0) == 0 && own[half].exists) {
        row_of<float>(op.log_sums, own[half].token)[block.head] = state.log_sum();
      }
    }
  }
  if (!is_partial) store_rows(block.template own_rows<T>(op.output), 0, results.sums, scales, shared.queries);
}

template <typename T, int kPanels>
__global__ void __launch_bounds__(kThreads, kPanels == 1 ? (kHasWgmma ? 5 : 3) : 4 / kPanels)
    attention_mma_kernel(const __grid_constant__ AttentionOp op) {
  admit_successor();
  for_each_block<T, kSide>(
      op, [&](const auto& block, const HeadBias<T>& bias) { attend_block<T, kPanels>(op, block, bias); });
}

// `ring_size` is 0 if there is no room for the ring of few queries.
template <typename T, int kPanels>
__global__ void __launch_bounds__(kThreads, 4 / kPanels)
    cached_attention_kernel(const __grid_constant__ CachedAttentionOp op, int ring_size) {
  admit_successor();
  for_each_block<T, kSide>(op, [&](const ItemBlock& block, const HeadBias<T>& bias) {
    auto& memory = shared_after<T, FewQueriesMemory>(op.bias);
    if (ring_size > 0 && block.row_count() <= kFewQueries / 2)
      return FewQueries<T, kPanels, 1>(op, block, bias).run(memory, ring_size);
    if (ring_size > 0 && block.row_count() <= kFewQueries)
      return FewQueries<T, kPanels, 2>(op, block, bias).run(memory, ring_size);
    await_predecessor();
    block.store_fresh_key<T>();
    attend_block<T, kPanels>(op, block, bias);
  });
}

template <typename T, int kPanels>
void launch_attention(Queue& queue, const AttentionOp& op) {
  launch_spread_tiles<QueryTile>(queue, attention_mma_kernel<T, kPanels>, op, kThreads,
                                 shared_bytes<T, Shared<T, kPanels>, kForwardPanels * kPanels>(op.bias), op);
}

// The deep ring takes half of a multiprocessor. Heads of one panel need more blocks than that allows, unless blocks are
// few.
template <typename T, int kPanels>
void launch_attention(Queue& queue, const CachedAttentionOp& op) {
  if (try_attend_in_clusters(queue, op) || try_attend_by_warps(queue, op)) return;
  using Ring = TileRing<T, kPanels>;
  const auto bytes_with = [&](int ring_size) {
    return shared_bytes<T, FewQueriesMemory, 2>(op.bias) + ring_size * sizeof(typename Ring::Tile);
  };
  const dim3 grid = grid_of(op);
  int ring_size = kPanels > 1 || grid.x * grid.y <= 2 * queue.gpu.multiprocessors ? Ring::kDeep : Ring::kShallow;
  if (bytes_with(ring_size) > queue.gpu.shared_bytes)
    ring_size = bytes_with(Ring::kShallow) > queue.gpu.shared_bytes ? 0 : Ring::kShallow;
  const size_t bytes =
      std::max(bytes_with(ring_size), shared_bytes<T, Shared<T, kPanels>, kForwardPanels * kPanels>(op.bias));
  launch_blocks<kSide>(queue, cached_attention_kernel<T, kPanels>, op, kThreads, bytes, ring_size);
}

template <typename Op, typename... Memory>
bool try_attend(Queue& queue, const Op& op, const Memory&... memory) {
  if (!fits_panels(queue.gpu, kForwardPanels, op, memory...)) return false;
  with_panels(op.output.dtype, op.heads,
              [&]<typename T, typename Panels>(T, Panels) { launch_attention<T, Panels::value>(queue, op); });
  return true;
}

}  // namespace

int64_t attention_blocks(const Gpu& gpu, const Heads& heads) { return gpu.multiprocessors * (4 / panels_of(heads)); }

bool try_attend_on_tensor_cores(Queue& queue, const AttentionOp& op) {
  return try_attend(queue, op, op.memory.keys, op.memory.values);
}

bool try_attend_on_tensor_cores(Queue& queue, const CachedAttentionOp& op) {
  if (!try_attend(queue, op, op.cache, op.fresh)) return false;
  merge_partials(queue, op, /*unit=*/1);
  return true;
}

bool try_turn_and_attend(Queue& queue, const RotaryOp& turn, const CachedAttentionOp& op) {
  if (!fits_panels(queue.gpu, kForwardPanels, op, op.cache, op.fresh) || !try_attend_in_clusters(queue, op, &turn))
    return false;
  merge_partials(queue, op, /*unit=*/1);
  return true;
}

}  // namespace partita::cuda
