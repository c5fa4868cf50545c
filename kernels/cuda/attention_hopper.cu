// Forward attention over long sequences on Hopper, for heads of 128 without a bias, a cap or dropout. One thread copies
// keys and values through a ring of stages. Three warpgroups read each stage, for 64 queries each, and never wait for
// each other, so one's softmax overlaps the others' products. Blocks stay, and take the next tile of queries from a
// counter.
#include "kernels/cuda/attention_results.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/tensor_maps.cuh"

namespace partita::cuda {
namespace {

using namespace warpgroup;

constexpr int kPanels = 2;
constexpr int kGroups = 3;
constexpr int kStages = 4;
constexpr int kShortestSequence = 384;  // shorter ones leave too many warpgroups without queries

using BlockTile = AttentionTile<kGroups * kSide>;

struct Arguments {
  CUtensorMap queries;
  CUtensorMap keys;
  CUtensorMap values;
  AttentionOp op;
  unsigned tiles;
  unsigned* counter;
};

struct Shared {
  struct Stage {
    Panel keys[kPanels];
    Panel values[kPanels];
  };
  // The tile that a stage belongs to. A negative sequence says that there are no more.
  struct Label {
    int sequence;
    int head;
    int tile;
  };

  Panel queries[kGroups][kPanels];
  Stage stages[kStages];
  Label labels[kStages];
  uint64_t full[kStages];
  uint64_t empty[kStages];
  uint64_t has_queries[kGroups];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace hopper;

// A thread's place in the ring.
class Ring {
 public:
  __device__ explicit Ring(Shared& shared) : shared_(shared) {}

  __device__ Shared::Stage& stage() const { return shared_.stages[turn_ % kStages]; }
  __device__ Shared::Label& label() const { return shared_.labels[turn_ % kStages]; }
  __device__ uint32_t full() const { return shared_address(&shared_.full[turn_ % kStages]); }
  __device__ void await_full() const { await_phase(full(), turn_ / kStages % 2); }
  __device__ void await_empty() const { await_phase(empty(), (turn_ / kStages + 1) % 2); }
  __device__ void advance() { ++turn_; }
  // A whole warp has done with the stage.
  __device__ void release() {
    __syncwarp();
    if (threadIdx.x % kWarp == 0) arrive_expecting(empty(), 0);
    advance();
  }

 private:
  __device__ uint32_t empty() const { return shared_address(&shared_.empty[turn_ % kStages]); }

  Shared& shared_;
  unsigned turn_ = 0;
};

// From the start of a tile of keys.
template <typename Tile>
__device__ inline Range keys_of(const Tile& tile) {
  const Range seen = tile.partners_of_any();
  return {seen.first / kSide * kSide, seen.end};
}

__device__ inline void copy_keys(const Arguments& arguments, Ring ring) {
  const AttentionOp& op = arguments.op;
  // Each block draws one number too many, and the last of those leaves the counter at 0.
  for (unsigned number; (number = atomicInc(arguments.counter, arguments.tiles + gridDim.x - 1)) < arguments.tiles;) {
    const BlockTile tile = BlockTile::numbered(op, number);
    if (tile.empty()) continue;
    const Range keys = keys_of(tile);
    const int slice = tile.head / op.heads.group * kPanels;
    for (int first = keys.first; first < keys.end; first += kSide, ring.advance()) {
      ring.await_empty();
      ring.label() = {tile.sequence, tile.head, (tile.first - tile.skipped) / (kGroups * kSide)};
      arrive_expecting(ring.full(), sizeof(Shared::Stage));
      copy_box(shared_address(ring.stage().keys), ring.full(), arguments.keys, tile.keys.start + first, slice,
               Keep::as_usual);
      copy_box(shared_address(ring.stage().values), ring.full(), arguments.values, tile.keys.start + first, slice,
               Keep::as_usual);
    }
  }
  ring.await_empty();
  ring.label().sequence = -1;
  arrive_expecting(ring.full(), 0);
}

__device__ inline void meet_group(int group) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(kThreads) : "memory");
}

// Rows past a sequence's end are the next one's. They have no weight, but they may not be finite.
__device__ inline void clear_from(int first_row, Panel (&values)[kPanels], int group) {
  for (int place = first_row * 8 + threadIdx.x % kThreads; place < kSide * 8; place += kThreads) {
    for (Panel& panel : values) panel.pieces[place / 8][place % 8] = {};
  }
  publish_panels();
  meet_group(group);
}

template <typename T>
__device__ inline void store_results(const AttentionOp& op, const QueryTile& tile, const OwnRows& rows,
                                     const Results<kPanels>& results) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (rows.positions[half] >= tile.queries.count) continue;
    const int token = tile.queries.start + rows.positions[half];
    const float scale = 1 / results.states[half].total;
    T* const output = row_of<T>(op.output, token) + tile.head * kPanels * kSide + Sums::col(0);
#pragma unroll
    for (int i = 0; i < kPanels * 8; ++i) {
      const float* pair = results.sums[i / 8].values[i % 8] + 2 * half;
      *reinterpret_cast<uint32_t*>(output + 8 * i) = pack<T>(pair[0] * scale, pair[1] * scale);
    }
    if (op.log_sums.rows > 0 && Sums::col(0) == 0)
      row_of<float>(op.log_sums, token)[tile.head] = results.states[half].log_sum();
  }
}

template <typename T>
__device__ inline void attend_tiles(const Arguments& arguments, Shared& shared, int group) {
  const AttentionOp& op = arguments.op;
  const uint32_t has_queries = shared_address(&shared.has_queries[group]);
  Ring ring(shared);
  for (int query_parity = 0; ring.await_full(), ring.label().sequence >= 0;) {
    const Shared::Label label = ring.label();
    const Range copied = keys_of(BlockTile(op, label.sequence, label.head, label.tile));
    const QueryTile tile(op, label.sequence, label.head, label.tile * kGroups + group);
    int first_key = uniform(copied.first);
    const auto pass_over = [&](int end) {
      for (; first_key < end; first_key += kSide, ring.release()) ring.await_full();
    };
    if (uniform(tile.empty())) {
      pass_over(copied.end);
      continue;
    }
    meet_group(group);
    if (threadIdx.x % kThreads == 0) {
      arrive_expecting(has_queries, sizeof(shared.queries[group]));
      copy_box(shared_address(shared.queries[group]), has_queries, arguments.queries, tile.queries.start + tile.first,
               tile.head * kPanels, Keep::briefly);
    }
    const Range own{static_cast<int>(uniform(keys_of(tile).first)), static_cast<int>(uniform(keys_of(tile).end))};
    const int top = tile.first - group * kSide;
    const OwnRows rows{{top + Sums::row(0), top + Sums::row(1)}};
    pass_over(own.first);
    await_phase(has_queries, query_parity);
    query_parity ^= 1;

    Results<kPanels> results;
    EarlierSegments<kPanels> earlier;
    for (bool is_first = true; first_key < own.end; is_first = false) {
      for (const int end = min(own.end, (first_key / kSegmentKeys + 1) * kSegmentKeys); first_key < end;
           first_key += kSide) {
        ring.await_full();
        Sums scores;
        start_dots<T>(scores, shared.queries[group], ring.stage().keys);
        finish_products(scores);
        if (first_key + kSide > tile.keys.count) clear_from(tile.keys.count - first_key, ring.stage().values, group);
        mask_scores(scores, tile, rows, first_key);
        results.fold(scores, op.heads.score_scale * kLog2E);
        Factor weights = narrow<T>(scores);
        start_adding<T>(results.sums, weights, ring.stage().values);
        finish_products(results.sums);
        ring.release();
      }
      results.end_segment();
      if (!is_first) earlier.merge_into(results);
      if (first_key >= own.end) break;
      earlier.keep(results);
      results = {};
    }
    store_results<T>(op, tile, rows, results);
    pass_over(copied.end);
  }
}

#endif

template <typename T>
__global__ void __launch_bounds__((kGroups + 1) * kThreads, 1)
    attention_hopper_kernel(const __grid_constant__ Arguments arguments) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte attention_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(attention_memory);
  admit_successor();
  if (threadIdx.x == 0) {
    for (const uint64_t& barrier : shared.full) make_barrier(shared_address(&barrier), 1);
    for (const uint64_t& barrier : shared.empty) make_barrier(shared_address(&barrier), kGroups * kThreads / kWarp);
    for (const uint64_t& barrier : shared.has_queries) make_barrier(shared_address(&barrier), 1);
    publish_barriers();
  }
  __syncthreads();
  await_predecessor();
  // The last warpgroup gives its registers to the others.
  if (const int group = uniform(threadIdx.x / kThreads); group == kGroups) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (threadIdx.x % kThreads == 0) copy_keys(arguments, Ring(shared));
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    attend_tiles<T>(arguments, shared, group);
  }
#endif
}

}  // namespace

bool try_attend_on_hopper(Queue& queue, const AttentionOp& op, unsigned* counter) {
  const auto& [keys, values] = op.memory;
  if (!queue.gpu.has_wgmma() || op.output.dtype == DType::f32 || op.heads.size != kPanels * kSide ||
      op.dropout.exists() || !op.bias.table.empty() || !op.bias.by_key.empty() || !op.bias.sinks.empty() ||
      op.heads.cap > 0 || op.queries.rows < kShortestSequence * op.query_sequences.count ||
      !all_aligned(op.queries, keys, values, op.output)) {
    return false;
  }
  const auto map = [](const Tensor& heads) { return map_of_factor(heads, 1, kSide, kPanels); };
  const Arguments arguments{map(op.queries), map(keys), map(values), op, BlockTile::grid(op).x, counter};
  with_narrow_type(op.output.dtype, [&]<typename T>(T) {
    reserve_shared(attention_hopper_kernel<T>, sizeof(Shared));
    launch(queue, attention_hopper_kernel<T>, std::min<int64_t>(arguments.tiles, queue.gpu.multiprocessors),
           (kGroups + 1) * kThreads, sizeof(Shared), arguments);
  });
  return true;
}

}  // namespace partita::cuda
