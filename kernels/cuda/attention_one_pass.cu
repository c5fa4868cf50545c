// Attention's backward on Hopper in one pass, for heads of up to 128. A block owns 128 keys, 64 for each of two
// warpgroups, and meets their queries in steps. The keys' and values' gradients stay in registers.
//
// A step also gives a term of its queries' gradient. The warpgroups take turns to compute that term, and each has a
// thread that adds it to an fp32 sum in the device's memory. A count beside the sum lets terms in only in the order of
// their keys, which fixes the bits. The last term's block reads the sum instead, and writes the gradient.
//
// Blocks draw their keys from a counter in that same order, so a block waits only for blocks that are already running.
// All go from the last queries to the first, and so follow each other at a steady distance.
//
// With a window, the queries may be cut into bands of its length, counted from the last. A block begins at the top of
// the band that holds its first query, and takes those in the next band last. Blocks then still read the same queries
// at the same time.
#include "kernels/cuda/attention_softmaxes.cuh"

namespace partita::cuda {
namespace {

using namespace warpgroup;

constexpr int kGroups = 2;  // and as many stages: step t has stage t % 2, and that warpgroup computes its term
constexpr int kKeys = kGroups * kSide;
[[maybe_unused]] constexpr int kGroupWarps = kThreads / kWarp;

using Tile = AttentionTile<kKeys, Side::keys>;

// A step has 64 queries of a head of two panels, or two parts of 64 of a narrower one.
constexpr int count_parts(int panels) { return 2 / panels; }

struct Arguments {
  CUtensorMap queries;
  CUtensorMap output_gradients;
  CUtensorMap keys;
  CUtensorMap values;
  BackwardPass pass;
  unsigned tiles;
  unsigned wave;
  int band;  // in tiles of queries; without bands, at least a sequence
};

struct Step {
  int first_query;
  int head;
  int sum;            // among the tile sums; negative when there are no more steps
  int earlier_terms;  // in it
  bool is_last_term;
  bool is_masked;
};

template <int kPanels>
struct Shared {
  static constexpr int kParts = count_parts(kPanels);

  struct Stage {
    Panel queries[kPanels * kParts];
    Panel output_gradients[kPanels * kParts];
  };

  Panel keys[kPanels][kGroups];
  Panel values[kPanels][kGroups];
  Stage stages[kGroups];
  Panel score_gradients[kGroups][kParts][kGroups];  // by stage, part and the warpgroup that writes them
  float4 terms[kGroups][AttentionScratch::kTileValues / 4 / kThreads][kThreads];  // as threads hold them
  ColumnSoftmaxes<kParts> softmaxes[kGroups];
  Step steps[kGroups];
  Tile tile;
  int step_count;  // of the tile; negative when there are no more
  hopper::RingBarriers<1> tile_ring;
  hopper::RingBarriers<kGroups> ring;
  // A buffer of `terms` is full when its warpgroup may use it, and empty when that has done so.
  hopper::RingBarriers<kGroups> term_ring;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace hopper;

// A whole warp.
template <int kPanels>
__device__ inline void copy_steps(const Arguments& arguments, Shared<kPanels>& shared) {
  constexpr int kParts = count_parts(kPanels);
  constexpr int kQueries = kParts * kSide;
  const BackwardPass& pass = arguments.pass;
  const AttentionOp& op = pass.forward;
  const bool leads = threadIdx.x % kWarp == 0;
  const auto draw = [&] {
    return uniform(leads ? atomicAdd(row_of<unsigned>(pass.counts, pass.counts.rows - 1), 1) : 0);
  };
  unsigned round = 0;
  unsigned turn = 0;
  for (unsigned number; (number = draw()) < arguments.tiles;) {
    const Tile tile = Tile::numbered(op, number, arguments.wave);
    if (tile.empty()) continue;
    const Range seeing = tile.partners_of_any();
    // In tiles of queries.
    const int begin = (seeing.first - tile.skipped) / kQueries;
    const int count = seeing.first < seeing.end ? (seeing.end - tile.skipped + kQueries - 1) / kQueries - begin : 0;
    const int in_band = ((tile.queries.count - tile.skipped - 1) / kQueries - begin) % arguments.band + 1;
    const int steps = count * op.heads.group;
    int query_tile = begin + min(in_band, count);
    const int key_row = tile.keys.start + tile.first;
    for (int panel = 0; leads && panel < kPanels; ++panel) {
      prefetch_box(arguments.keys, {panel * kSide, tile.head, key_row});
      prefetch_box(arguments.values, {panel * kSide, tile.head, key_row});
    }

    const auto copy_step = [&](int index) {
      if (index % op.heads.group == 0) query_tile += query_tile == begin ? count - 1 : -1;
      const int first = tile.skipped + query_tile * kQueries;
      const int head = tile.head * op.heads.group + index % op.heads.group;
      typename ColumnSoftmaxes<kParts>::OfLane softmaxes;
      ColumnSoftmaxes<kParts>::read(softmaxes, pass, tile.queries, head, first);
      const Range keys = tile.keys_seen(first, kQueries);
      const Step step{
          first,
          head,
          ((tile.queries.start + tile.skipped) / kQueries + tile.sequence + query_tile) * op.heads.count + head,
          tile.first / kKeys - keys.first / kKeys,
          tile.first + kKeys >= keys.end,
          !tile.partners_of_all().covers(first, kQueries) || tile.first + kKeys > tile.keys.count};
      shared.ring.await_empty(turn);
      shared.softmaxes[turn % kGroups].set(softmaxes);
      if (leads) {
        auto& stage = shared.stages[turn % kGroups];
        const uint32_t full = shared.ring.full(turn);
        shared.steps[turn % kGroups] = step;
        arrive_expecting(full, sizeof(stage));
        copy_head<kPanels>(stage.queries, full, arguments.queries, head, tile.queries.start + first);
        copy_head<kPanels>(stage.output_gradients, full, arguments.output_gradients, head, tile.queries.start + first);
      }
      ++turn;
    };
    // A stage is free before the keys' room is.
    if (steps > 0) copy_step(0);
    shared.tile_ring.await_empty(round);
    if (leads) {
      const uint32_t full = shared.tile_ring.full(round);
      shared.tile = tile;
      shared.step_count = steps;
      arrive_expecting(full, sizeof(shared.keys) + sizeof(shared.values));
      copy_head<kPanels>(shared.keys[0], full, arguments.keys, tile.head, key_row, kGroups);
      copy_head<kPanels>(shared.values[0], full, arguments.values, tile.head, key_row, kGroups);
    }
    ++round;
    for (int index = 1; index < steps; ++index) copy_step(index);
  }
  if (!leads) return;
  shared.tile_ring.await_empty(round);
  shared.step_count = -1;
  arrive(shared.tile_ring.full(round));
  for (int stage = 0; stage < kGroups; ++stage, ++turn) {
    shared.ring.await_empty(turn);
    shared.steps[turn % kGroups].sum = -1;
    arrive(shared.ring.full(turn));
  }
}

__device__ inline void await_count(const int* count, int wanted) {
  for (int seen = -1; seen != wanted;)
    asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(seen) : "l"(count) : "memory");
  order_copies();
}

// A whole warp, of which one thread works.
template <int kPanels>
__device__ inline void add_terms(const BackwardPass& pass, Shared<kPanels>& shared, int group) {
  constexpr int kBytes = sizeof(shared.terms[0]);
  const uint32_t terms = shared_address(shared.terms[group]);
  for (unsigned turn = group;; turn += kGroups) {
    shared.ring.await_full(turn);
    const Step step = shared.steps[group];
    shared.ring.release(turn);
    if (step.sum < 0) return;
    if (threadIdx.x % kWarp == 0) {
      float* const sum = row_of<float>(pass.tile_sums, step.sum);
      int* const count = row_of<int>(pass.counts, step.sum);
      const bool has_earlier = step.earlier_terms > 0;
      const bool reads = step.is_last_term && has_earlier;
      arrive_expecting(shared.term_ring.full(turn), reads ? kBytes : 0);
      if (has_earlier) await_count(count, step.earlier_terms);
      if (reads) copy_bytes(terms, shared.term_ring.full(turn), sum, kBytes);
      shared.term_ring.await_empty(turn + kGroups);
      if (!step.is_last_term) {
        store_floats(sum, terms, kBytes, /*adds=*/has_earlier);
        finish_stores();
        order_copies();
        asm volatile("st.release.gpu.b32 [%0], %1;" ::"l"(count), "r"(step.earlier_terms + 1) : "memory");
      }
    }
    __syncwarp();
  }
}

// One of the two warpgroups.
template <typename T, int kPanels>
class KeyGroup {
  static constexpr int kParts = count_parts(kPanels);

 public:
  __device__ KeyGroup(const BackwardPass& pass, Shared<kPanels>& shared, int group)
      : pass_(pass), heads_(pass.forward.heads), shared_(shared), group_(group) {}

  __device__ void run() {
    for (unsigned round = 0;; ++round) {
      shared_.tile_ring.await_full(round);
      const auto steps = static_cast<int>(uniform(shared_.step_count));
      if (steps < 0) return;
      Sums key_gradients[kPanels] = {};
      Sums value_gradients[kPanels] = {};
#pragma unroll 1
      for (int step = 0; step < steps; ++step, ++turn_) take_step(key_gradients, value_gradients);

      const Tile& tile = shared_.tile;
      const HeadRows<T> keys(pass_.memory_gradient.keys, tile.keys, tile.head, heads_.size);
      const HeadRows<T> values(pass_.memory_gradient.values, tile.keys, tile.head, heads_.size);
      const int position = tile.first + Sums::row(0);
      shared_.tile_ring.release(round);
      store_head<T, kPanels>(keys, position, key_gradients, {heads_.score_scale, heads_.score_scale});
      store_head<T, kPanels>(values, position, value_gradients, {1, 1});
    }
  }

 private:
  __device__ void start_dots(Sums (&sums)[kParts], const Panel (&own)[kPanels][kGroups], const Panel* partners) const {
    open_product();
#pragma unroll
    for (int i = 0; i < kPanels * kSteps; ++i) {
      start_product<T>(flat(sums), describe(own[i / kSteps][group_], i % kSteps),
                       describe(partners[i / kSteps], i % kSteps), i > 0);
    }
    close_product();
  }

  __device__ static void start_adding(Sums (&sums)[kPanels], Factor (&left)[kParts], const Panel* right) {
#pragma unroll
    for (Factor& factor : left) pin(factor);
    pin(sums);
    open_product();
#pragma unroll
    for (int i = 0; i < kParts * kSteps; ++i) add_rows<T>(sums, left[i / kSteps], right + i / kSteps, i % kSteps, true);
    close_product();
  }

  __device__ void take_step(Sums (&key_gradients)[kPanels], Sums (&value_gradients)[kPanels]) {
    const int place = turn_ % kGroups;
    const auto& stage = shared_.stages[place];
    const ColumnSoftmaxes<kParts>& softmaxes = shared_.softmaxes[place];
    Sums weights[kParts];
    Sums gradients[kParts];
    shared_.ring.await_full(turn_);
    start_dots(weights, shared_.keys, stage.queries);
    start_dots(gradients, shared_.values, stage.output_gradients);
    const bool is_masked = uniform(shared_.steps[place].is_masked);
    finish_products<1>(weights);
    if (heads_.cap > 0) {
#pragma unroll
      for (Sums& scores : weights) cap_scores(scores, heads_.cap, __fdividef(1, heads_.score_scale));
    }
    if (is_masked) {
      const OwnRows rows{{shared_.tile.first + Sums::row(0), shared_.tile.first + Sums::row(1)}};
#pragma unroll
      for (int part = 0; part < kParts; ++part)
        mask_scores(weights[part], shared_.tile, rows, shared_.steps[place].first_query + part * kSide);
    }
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      softmaxes.log_sums[part].for_each([&, scale = heads_.score_scale * kLog2E](int i, float log_sum) {
        weights[part][i] = power_of_two(weights[part][i] * scale - log_sum);
      });
    }
    pin(weights);  // made while the second product runs
    finish_products(gradients);
    Factor narrow_weights[kParts];
    Factor score_gradients[kParts];
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      softmaxes.mean_gradients[part].for_each(
          [&](int i, float mean) { gradients[part][i] = weights[part][i] * (gradients[part][i] - mean); });
      if (heads_.cap > 0) {
        softmaxes.log_sums[part].for_each([&](int i, float log_sum) {
          gradients[part][i] *= ScoreCap::slope_at(weights[part][i], log_sum, heads_.cap);
        });
      }
      narrow_weights[part] = narrow<T>(weights[part]);
      score_gradients[part] = narrow<T>(gradients[part]);
    }
    start_adding(value_gradients, narrow_weights, stage.output_gradients);
    start_adding(key_gradients, score_gradients, stage.queries);
    // The other warpgroup has read the stage's earlier ones, since it met this one in the last step.
#pragma unroll
    for (int i = 0; i < kParts * kSteps; ++i)
      store_step(shared_.score_gradients[place][i / kSteps][group_], i % kSteps,
                 score_gradients[i / kSteps].steps[i % kSteps]);
    publish_panels();
    if (place != group_) signal(1 + place, kGroups * kThreads);
    const Step step = shared_.steps[place];
    finish_products(value_gradients, key_gradients);
    shared_.ring.release(turn_);
    if (place == group_) give_term(step);
  }

  __device__ void give_term(const Step& step) const {
    Sums sums[kParts][kPanels];
    meet(1 + group_, kGroups * kThreads);
    open_product();
#pragma unroll
    for (int i = 0; i < kParts * kGroups * kSteps; ++i) {
      const int part = i / (kGroups * kSteps);
      const int terms = i % (kGroups * kSteps);
      start_product<T, By::terms, By::terms>(flat(sums[part]),
                                             describe<By::terms>(shared_.score_gradients[group_][part][0], terms),
                                             describe<By::terms>(shared_.keys[0][0], terms, kGroups), terms > 0);
    }
    close_product();
    shared_.term_ring.await_full(turn_);
    await_products<0>();
#pragma unroll
    for (auto& part : sums) pin(part);
    meet(1 + kGroups + group_, kThreads);  // no warp writes new score gradients while another reads these

    auto& values = reinterpret_cast<float(&)[2 * Sums::kCount / 4][4]>(sums);
    const auto each_four = [&](auto body) {
#pragma unroll
      for (int i = 0; i < 2 * Sums::kCount / 4; ++i) body(values[i], shared_.terms[group_][i][threadIdx.x % kThreads]);
    };
    if (!step.is_last_term) {
      each_four([](const float(&four)[4], float4& term) { term = {four[0], four[1], four[2], four[3]}; });
    } else if (step.earlier_terms > 0) {
      each_four([](float(&four)[4], const float4& earlier) {
        four[0] += earlier.x;
        four[1] += earlier.y;
        four[2] += earlier.z;
        four[3] += earlier.w;
      });
    }
    publish_panels();
    shared_.term_ring.release(turn_);
    if (!step.is_last_term) return;
    const HeadRows<T> target(pass_.query_gradient, shared_.tile.queries, step.head, heads_.size);
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      store_head<T, kPanels>(target, step.first_query + (part - group_) * kSide + Sums::row(0), sums[part],
                             {heads_.score_scale, heads_.score_scale});
    }
  }

  const BackwardPass& pass_;
  const Heads& heads_;
  Shared<kPanels>& shared_;
  int group_;
  unsigned turn_ = 0;
};

#endif

template <typename T, int kPanels>
__global__ void __launch_bounds__((kGroups + 1) * kThreads, 1)
    attention_one_pass_kernel(const __grid_constant__ Arguments arguments) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte attention_memory[];
  auto& shared = *reinterpret_cast<Shared<kPanels>*>(attention_memory);
  admit_successor();
  if (threadIdx.x == 0) {
    shared.tile_ring.make(kGroups * kGroupWarps);
    shared.ring.make(kGroups * kGroupWarps + 1);
    shared.term_ring.make(kGroupWarps);
  }
  __syncthreads();
  await_predecessor();
  if (const int group = uniform(threadIdx.x / kThreads); group == kGroups) {
    keep_registers<24>();
    const int warp = uniform(threadIdx.x / kWarp % kGroupWarps);
    if (warp < kGroups) add_terms(arguments.pass, shared, warp);
    if (warp == kGroups) copy_steps(arguments, shared);
  } else {
    take_registers<240>();
    KeyGroup<T, kPanels>(arguments.pass, shared, group).run();
  }
#endif
}

template <typename T, int kPanels>
void launch_pass(Queue& queue, const BackwardPass& pass) {
  const AttentionOp& op = pass.forward;
  const auto map = [&](const Tensor& all, int rows) { return map_of_heads(all, op.heads.size, rows); };
  const int queries = count_parts(kPanels) * kSide;
  // Blocks follow each other closely, so only about half of a head's queries and their sums need be in the cache.
  const unsigned wave =
      2 * count_cached_heads(op.query_sequences, op.heads.group * op.heads.size * (2 * sizeof(T) + sizeof(float)));
  // Without bands, a block reads what another read some steps ago. That spares it waiting, while the cache holds them.
  constexpr int kMostCachedSteps = 4;
  const bool has_bands = op.heads.window > 0 && op.heads.group * kKeys / queries > kMostCachedSteps;
  const int64_t longest = op.query_sequences.longest;
  const int64_t reach = has_bands ? std::min<int64_t>(op.heads.window, longest) : longest;
  const Arguments arguments{map(op.queries, queries),
                            map(pass.output_gradient, queries),
                            map(op.memory.keys, kKeys),
                            map(op.memory.values, kKeys),
                            pass,
                            Tile::grid(op).x,
                            wave,
                            static_cast<int>(ceil_div(reach + kKeys - 1, queries))};
  reserve_shared(attention_one_pass_kernel<T, kPanels>, sizeof(Shared<kPanels>));
  launch(queue, attention_one_pass_kernel<T, kPanels>, std::min<int64_t>(arguments.tiles, queue.gpu.multiprocessors),
         (kGroups + 1) * kThreads, sizeof(Shared<kPanels>), arguments);
}

}  // namespace

void pass_once_on_hopper(Queue& queue, const BackwardPass& pass) {
  with_narrow_type(pass.forward.output.dtype, [&]<typename T>(T) {
    panels_of(pass.forward.heads) == 1 ? launch_pass<T, 1>(queue, pass) : launch_pass<T, 2>(queue, pass);
  });
}

}  // namespace partita::cuda
