// Forward attention over long sequences on Hopper. One thread copies keys and values through a ring, and each other
// warpgroup reads them for 64 queries. A warpgroup makes the weights of one tile of keys while the tensor cores add up
// the values of the tile before. Blocks stay, and take their next queries from a counter.
#include "kernels/cuda/attention_hopper.cuh"
#include "kernels/cuda/attention_results.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

using namespace warpgroup;

// As many as have the registers.
constexpr int count_groups(int panels) { return panels == 1 ? 3 : 2; }

template <int kPanels>
using BlockTile = AttentionTile<count_groups(kPanels) * kSide>;

struct Arguments {
  CUtensorMap queries;
  CUtensorMap keys;
  CUtensorMap values;
  AttentionOp op;
  unsigned tiles;
  unsigned wave;
  unsigned* counter;
};

template <int kPanels>
struct Shared {
  static constexpr int kGroups = count_groups(kPanels);
  static constexpr int kQueryBuffers = kPanels < 4 ? 2 : 1;
  static constexpr int kSlots = kPanels < 4 ? 8 : 5;

  Panel queries[kQueryBuffers][kGroups][kPanels];
  Panel slots[kSlots][kPanels];             // keys and their values in turn
  BlockTile<kPanels> tiles[kQueryBuffers];  // a negative sequence says that there are no more
  hopper::RingBarriers<kQueryBuffers> query_ring;
  hopper::RingBarriers<kSlots> ring;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace hopper;

// With narrow heads the softmax takes as long as the products. Warpgroups then start their products in turn, at the
// meetings from this name on, so that they do not all want the same units at once.
template <int kPanels>
constexpr bool kTakesTurns = kPanels == 1;
constexpr int kFirstTurn = 4;

// A warpgroup's queries, in registers if those have room. The products then read a third less of shared memory.
template <int kPanels>
class OwnQueries {
  static constexpr bool kAreHeld = kPanels < 4;

 public:
  __device__ explicit OwnQueries(const Panel (&panels)[kPanels]) : panels_(panels) {
#pragma unroll
    for (int i = 0; kAreHeld && i < kPanels * kSteps; ++i)
      held_[i / kSteps].steps[i % kSteps] = load_step(panels[i / kSteps], i % kSteps);
  }

  template <typename T>
  __device__ void start_scores(Sums& scores, const Panel (&keys)[kPanels]) {
    if constexpr (kAreHeld) {
#pragma unroll
      for (Factor& factor : held_) pin(factor);
      open_product();
#pragma unroll
      for (int i = 0; i < kPanels * kSteps; ++i)
        start_product<T>(flat(scores), held_[i / kSteps].steps[i % kSteps], describe(keys[i / kSteps], i % kSteps),
                         i > 0);
      close_product();
    } else {
      start_dots<T>(scores, panels_, keys);
    }
  }

 private:
  const Panel (&panels_)[kPanels];
  Factor held_[kPanels];
};

__device__ inline Range uniformly(Range range) {
  return {static_cast<int>(uniform(range.first)), static_cast<int>(uniform(range.end))};
}

// From the start of a tile of keys.
template <typename Tile>
__device__ inline Range keys_of(const Tile& tile) {
  const Range seen = tile.partners_of_any();
  return {seen.first / kSide * kSide, seen.end};
}

template <int kPanels>
__device__ inline void copy_tiles(const Arguments& arguments, Shared<kPanels>& shared) {
  const AttentionOp& op = arguments.op;
  unsigned round = 0;
  unsigned turn = 0;
  // Each block draws one number too many, and the last of those leaves the counter at 0.
  for (unsigned number; (number = atomicInc(arguments.counter, arguments.tiles + gridDim.x - 1)) < arguments.tiles;) {
    const auto tile = BlockTile<kPanels>::numbered(op, number, arguments.wave);
    if (tile.empty()) continue;
    shared.query_ring.await_empty(round);
    shared.tiles[round % shared.kQueryBuffers] = tile;
    arrive_expecting(shared.query_ring.full(round), sizeof(shared.queries[0]));
    for (int group = 0; group < shared.kGroups; ++group) {
      copy_head<kPanels>(shared.queries[round % shared.kQueryBuffers][group], shared.query_ring.full(round),
                         arguments.queries, tile.head, tile.queries.start + tile.first + group * kSide);
    }
    ++round;
    const int head = tile.head / op.heads.group;
    const auto copy = [&](const CUtensorMap& map, int key) {
      shared.ring.await_empty(turn);
      arrive_expecting(shared.ring.full(turn), sizeof(shared.slots[0]));
      copy_head<kPanels>(shared.slots[turn % shared.kSlots], shared.ring.full(turn), map, head, tile.keys.start + key);
      ++turn;
    };
    for (Range keys = keys_of(tile); keys.first < keys.end; keys.first += kSide) {
      copy(arguments.keys, keys.first);
      copy(arguments.values, keys.first);
    }
  }
  shared.query_ring.await_empty(round);
  shared.tiles[round % shared.kQueryBuffers].sequence = -1;
  arrive(shared.query_ring.full(round));
}

// Rows past a sequence's end are the next one's. They have no weight, but they may not be finite.
template <int kPanels>
__device__ inline void clear_from(int first_row, Panel (&values)[kPanels], int group) {
  for (int place = first_row * 8 + threadIdx.x % kThreads; place < kSide * 8; place += kThreads) {
    for (Panel& panel : values) panel.pieces[place / 8][place % 8] = {};
  }
  publish_panels();
  meet(1 + group, kThreads);
}

template <typename T, int kPanels>
__device__ inline void store_results(const AttentionOp& op, const QueryTile& tile, const OwnRows& rows,
                                     Results<kPanels>& results) {
  float scales[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    SoftmaxState& state = results.states.halves[half];
    scales[half] = state.finish<T>(op.bias, tile.head, /*unit=*/1);
    if (op.log_sums.rows > 0 && Sums::col(0) == 0 && rows.positions[half] < tile.queries.count)
      row_of<float>(op.log_sums, tile.queries.start + rows.positions[half])[tile.head] = state.log_sum();
  }
  store_head<T, kPanels>({op.output, tile.queries, tile.head, op.heads.size}, rows.positions[0], results.sums,
                         {scales[0], scales[1]});
}

// One warpgroup's queries, which are those of `round`. `turn` is that of the first keys `copied` for the block. At
// the `common` ones, all its warpgroups take a step.
template <typename T, int kPanels>
__device__ inline void attend_tile(const AttentionOp& op, Shared<kPanels>& shared, const QueryTile& tile, int group,
                                   unsigned round, unsigned turn, Range copied, Range common) {
  const auto pass_over = [&](int first_key, int end) {
    for (int slots = (end - first_key + kSide - 1) / kSide * 2; slots > 0; --slots, ++turn) {
      shared.ring.await_full(turn);
      shared.ring.release(turn);
    }
  };
  if (uniform(tile.empty())) {
    shared.query_ring.release(round);
    return pass_over(copied.first, copied.end);
  }
  const Range own = uniformly(keys_of(tile));
  const Range unmasked = uniformly(tile.partners_of_all());
  const int top = tile.first - group * kSide;
  const OwnRows rows{{top + Sums::row(0), top + Sums::row(1)}};
  pass_over(copied.first, own.first);

  const float inverse_scale = 1 / op.heads.score_scale;
  OwnQueries<kPanels> queries(shared.queries[round % shared.kQueryBuffers][group]);
  Sums scores;
  Results<kPanels> results;
  const auto start_scores = [&] {
    shared.ring.await_full(turn);
    queries.template start_scores<T>(scores, shared.slots[turn % shared.kSlots]);
  };
  const auto weigh = [&](int first_key) {
    shared.ring.release(turn);
    if (op.heads.cap > 0) cap_scores(scores, op.heads.cap, inverse_scale);
    if (!unmasked.covers(first_key, kSide)) mask_scores(scores, tile, rows, first_key);
    turn += 2;
    return results.states.weigh(scores, op.heads.score_scale * kLog2E);
  };

  start_scores();
  finish_products(scores);
  weigh(own.first);
  Factor weights = narrow<T>(scores);
  EarlierSegments < kPanels, kPanels<4> earlier;
  int first_key = own.first + kSide;
  bool has_sums = false;  // in this segment
  // Adds the last weights' values, and makes the next weights.
  const auto take_step = [&] {
    const unsigned of_values = turn - 1;
    const bool takes_turn = kTakesTurns<kPanels> && common.holds(first_key);
    if (takes_turn) meet(kFirstTurn + group, 2 * kThreads);
    start_scores();
    shared.ring.await_full(of_values);
    start_adding<T>(results.sums, weights, shared.slots[of_values % shared.kSlots], has_sums);
    if (takes_turn) signal(kFirstTurn + (group + 1) % shared.kGroups, 2 * kThreads);
    finish_products<1>(scores);
    const Decay decay = weigh(first_key);
    pin(scores);
    // This only ends a basic block. Within one, ptxas would move the next wait ahead of the softmax.
    shared.ring.await_full(of_values);
    finish_products(results.sums);
    shared.ring.release(of_values);
    weights = narrow<T>(scores);
    first_key += kSide;
    return decay;
  };
  while (true) {
#pragma unroll 1
    for (; first_key < own.end && first_key % kSegmentKeys != 0; has_sums = true) take_step().apply(results.sums);
    results.states.end_segment();
    if (first_key >= own.end) break;
    const SoftmaxStates ended = results.states;
    results.states = {};
    take_step();
    earlier.add(results.sums, ended);
    has_sums = false;
  }
  shared.query_ring.release(round);

  auto& values = shared.slots[(turn - 1) % shared.kSlots];
  shared.ring.await_full(turn - 1);
  if (first_key > tile.keys.count) clear_from(tile.keys.count + kSide - first_key, values, group);
  start_adding<T>(results.sums, weights, values, has_sums);
  finish_products(results.sums);
  shared.ring.release(turn - 1);
  pass_over(first_key, copied.end);
  earlier.merge_into(results);
  store_results<T>(op, tile, rows, results);
}

template <typename T, int kPanels>
__device__ inline void attend_tiles(const AttentionOp& op, Shared<kPanels>& shared, int group) {
  if (kTakesTurns<kPanels> && group == shared.kGroups - 1) signal(kFirstTurn, 2 * kThreads);
  for (unsigned round = 0, turn = 0;; ++round) {
    shared.query_ring.await_full(round);
    const BlockTile<kPanels>& tile = shared.tiles[round % shared.kQueryBuffers];
    if (uniform(tile.sequence < 0)) return;
    const Range copied = uniformly(keys_of(tile));
    const QueryTile last(tile, (shared.kGroups - 1) * kSide);
    const Range common = uniformly({keys_of(last).first + kSide, last.empty() ? 0 : keys_of(QueryTile(tile, 0)).end});
    attend_tile<T>(op, shared, QueryTile(tile, group * kSide), group, round, turn, copied, common);
    turn += (copied.end - copied.first + kSide - 1) / kSide * 2;
  }
}

#endif

template <typename T, int kPanels>
__global__ void __launch_bounds__((count_groups(kPanels) + 1) * kThreads, 1)
    attention_hopper_kernel(const __grid_constant__ Arguments arguments) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int kGroups = count_groups(kPanels);
  extern __shared__ __align__(1024) std::byte attention_memory[];
  auto& shared = *reinterpret_cast<Shared<kPanels>*>(attention_memory);
  admit_successor();
  if (threadIdx.x == 0) {
    shared.query_ring.make(kGroups * kThreads / kWarp);
    shared.ring.make(kGroups * kThreads / kWarp);
  }
  __syncthreads();
  await_predecessor();
  if (const int group = uniform(threadIdx.x / kThreads); group == kGroups) {
    keep_registers<kGroups == 3 ? 32 : 24>();
    if (threadIdx.x % kThreads == 0) copy_tiles(arguments, shared);
  } else {
    take_registers<kGroups == 3 ? 160 : 240>();
    attend_tiles<T>(arguments.op, shared, group);
  }
#endif
}

template <typename T, int kPanels>
void launch_attention(Queue& queue, const AttentionOp& op, unsigned* counter) {
  const auto map = [&](const Tensor& all) { return map_of_heads(all, op.heads.size, kSide); };
  const Arguments arguments{map(op.queries),
                            map(op.memory.keys),
                            map(op.memory.values),
                            op,
                            BlockTile<kPanels>::grid(op).x,
                            op.heads.group * count_cached_heads(op.key_sequences, 2 * op.heads.size * sizeof(T)),
                            counter};
  reserve_shared(attention_hopper_kernel<T, kPanels>, sizeof(Shared<kPanels>));
  launch(queue, attention_hopper_kernel<T, kPanels>, std::min<int64_t>(arguments.tiles, queue.gpu.multiprocessors),
         (count_groups(kPanels) + 1) * kThreads, sizeof(Shared<kPanels>), arguments);
}

}  // namespace

bool try_attend_on_hopper(Queue& queue, const AttentionOp& op, unsigned* counter) {
  if (!suits_hopper(queue.gpu, op)) return false;
  with_panels(op.output.dtype, op.heads,
              [&]<typename T, typename Panels>(T, Panels) { launch_attention<T, Panels::value>(queue, op, counter); });
  return true;
}

}  // namespace partita::cuda
