// Attention's backward on Hopper for heads wider than 128, where a warpgroup's registers hold only one gradient. A
// block owns 64 keys in one pass, and 64 queries in the other. Its first warpgroup makes the weights, and for keys sums
// the values' gradient. The second turns those weights into the scores' gradient, and sums that of the block's own
// side.
#include "kernels/cuda/attention_softmaxes.cuh"

namespace partita::cuda {
namespace {

using namespace warpgroup;

constexpr int kPanels = 4;
constexpr int kGroups = 2;
constexpr int kStages = 2;

// Each pair has a factor for each warpgroup: queries and the output's gradient, or keys and values.
struct Arguments {
  CUtensorMap own[kGroups];
  CUtensorMap partners[kGroups];
  BackwardPass pass;
  unsigned wave;
};

struct Shared {
  Panel own[kGroups][kPanels];
  Panel partners[kStages][kGroups][kPanels];
  float4 weights[kStages][Sums::kCount / 4][kThreads];  // as threads hold them, and times the slope of any cap
  ColumnSoftmaxes<1> softmaxes[kStages];
  hopper::RingBarriers<1> own_ring;
  hopper::RingBarriers<kStages> ring;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace hopper;

// A tile's steps, each with 64 partners of one head.
template <Side kOwn>
class Steps {
  static constexpr bool kOwnsKeys = kOwn == Side::keys;

 public:
  __device__ Steps(const AttentionTile<kSide, kOwn>& tile, int group) : head_(tile.head), group_(group) {
    const Range partners = tile.partners_of_any();
    const int tiles = partners.first < partners.end ? (partners.end - partners.first + kSide - 1) / kSide : 0;
    // From the last queries, which every block of a causal head reads, and so finds in the cache.
    start_ = partners.first + (kOwnsKeys ? (tiles - 1) * kSide : 0);
    count = static_cast<int>(uniform(kOwnsKeys ? tiles * group : tiles));
  }

  __device__ int first_partner(int step) const { return start_ + (kOwnsKeys ? -(step / group_) : step) * kSide; }
  __device__ int head(int step) const { return kOwnsKeys ? head_ * group_ + step % group_ : head_ / group_; }

  int count;

 private:
  int start_;
  int head_;
  int group_;
};

// A whole warp.
template <Side kOwn>
__device__ inline void copy_steps(const Arguments& arguments, Shared& shared, const AttentionTile<kSide, kOwn>& tile) {
  constexpr bool kOwnsKeys = kOwn == Side::keys;
  const auto copy = [](Panel(&target)[kGroups][kPanels], uint32_t full, const CUtensorMap* maps, int head, int row) {
    if (threadIdx.x % kWarp != 0) return;
    arrive_expecting(full, sizeof(target));
    for (int i = 0; i < kGroups; ++i) copy_head<kPanels>(target[i], full, maps[i], head, row);
  };
  copy(shared.own, shared.own_ring.full(0), arguments.own, tile.head,
       (kOwnsKeys ? tile.keys : tile.queries).start + tile.first);
  const Steps<kOwn> steps(tile, arguments.pass.forward.heads.group);
  for (int step = 0; step < steps.count; ++step) {
    const int first = steps.first_partner(step);
    ColumnSoftmaxes<1>::OfLane softmaxes;
    if (kOwnsKeys) ColumnSoftmaxes<1>::read(softmaxes, arguments.pass, tile.queries, steps.head(step), first);
    shared.ring.await_empty(step);
    if (kOwnsKeys) shared.softmaxes[step % kStages].set(softmaxes);
    copy(shared.partners[step % kStages], shared.ring.full(step), arguments.partners, steps.head(step),
         (kOwnsKeys ? tile.queries : tile.keys).start + first);
  }
}

template <typename T, Side kOwn, int kGroup>
__device__ inline void take_steps(const BackwardPass& pass, Shared& shared, const AttentionTile<kSide, kOwn>& tile) {
  constexpr bool kOwnsKeys = kOwn == Side::keys;
  constexpr bool kWeighs = kGroup == 0;
  const Heads& heads = pass.forward.heads;
  const int top = tile.first - kGroup * kSide;
  const OwnRows rows{{top + Sums::row(0), top + Sums::row(1)}};
  float of_rows[2] = {};
#pragma unroll
  for (int half = 0; !kOwnsKeys && half < 2; ++half) {
    const Softmax softmax = read_softmax(pass, tile.queries, tile.head, rows.positions[half]);
    of_rows[half] = kWeighs ? softmax.log_sum : softmax.mean_gradient;
  }

  Sums results[kPanels] = {};
  const Steps<kOwn> steps(tile, heads.group);
  shared.own_ring.await_full(0);
  for (int step = 0; step < steps.count; ++step) {
    const int stage = step % kStages;
    // Calls `body(i, value)` with the log_sum or the mean_gradient of each of a thread's sums.
    const auto with_softmaxes = [&](auto body) {
      if constexpr (kOwnsKeys) {
        (kWeighs ? shared.softmaxes[stage].log_sums : shared.softmaxes[stage].mean_gradients)->for_each(body);
      } else {
#pragma unroll
        for (int i = 0; i < Sums::kCount; ++i) body(i, of_rows[Sums::half(i)]);
      }
    };
    const auto handed = [&](int i) -> float4& { return shared.weights[stage][i / 4][threadIdx.x % kThreads]; };
    const auto hand_over = [&](const Sums& values) {
#pragma unroll
      for (int i = 0; i < Sums::kCount; i += 4) handed(i) = {values[i], values[i + 1], values[i + 2], values[i + 3]};
    };
    Sums sums;
    shared.ring.await_full(step);
    start_dots<T>(sums, shared.own[kGroup], shared.partners[stage][kGroup]);
    finish_products(sums);
    if constexpr (kWeighs) {
      if (heads.cap > 0) cap_scores(sums, heads.cap, __fdividef(1, heads.score_scale));
      const int first = steps.first_partner(step);
      if (!tile.partners_of_all().covers(first, kSide)) mask_scores(sums, tile, rows, first);
      with_softmaxes(
          [&](int i, float log_sum) { sums[i] = power_of_two(sums[i] * (heads.score_scale * kLog2E) - log_sum); });
      if (heads.cap > 0) {
        Sums sloped;
        with_softmaxes(
            [&](int i, float log_sum) { sloped[i] = sums[i] * ScoreCap::slope_at(sums[i], log_sum, heads.cap); });
        hand_over(sloped);
      } else {
        hand_over(sums);
      }
      signal(1 + stage, kGroups * kThreads);
    } else {
      with_softmaxes([&](int i, float mean_gradient) { sums[i] -= mean_gradient; });
      meet(1 + stage, kGroups * kThreads);
#pragma unroll
      for (int i = 0; i < Sums::kCount; i += 4) {
        const float4 four = handed(i);
        sums[i] *= four.x;
        sums[i + 1] *= four.y;
        sums[i + 2] *= four.z;
        sums[i + 3] *= four.w;
      }
    }
    if constexpr (kOwnsKeys || !kWeighs) {
      Factor factor = narrow<T>(sums);
      start_adding<T>(results, factor, shared.partners[stage][1 - kGroup]);
      finish_products(results);
    }
    shared.ring.release(step);
  }

  if constexpr (kOwnsKeys || !kWeighs) {
    const Tensor& target = !kOwnsKeys ? pass.query_gradient
                           : kWeighs  ? pass.memory_gradient.values
                                      : pass.memory_gradient.keys;
    const float scale = kWeighs ? 1 : heads.score_scale;
    store_head<T, kPanels>({target, kOwnsKeys ? tile.keys : tile.queries, tile.head, heads.size}, rows.positions[0],
                           results, {scale, scale});
  }
}

#endif

template <typename T, Side kOwn>
__global__ void __launch_bounds__((kGroups + 1) * kThreads, 1)
    attention_two_passes_kernel(const __grid_constant__ Arguments arguments) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte attention_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(attention_memory);
  admit_successor();
  if (threadIdx.x == 0) {
    shared.own_ring.make(1);
    shared.ring.make(kGroups * kThreads / kWarp);
  }
  __syncthreads();
  await_predecessor();
  const auto tile = AttentionTile<kSide, kOwn>::numbered(arguments.pass.forward, blockIdx.x, arguments.wave);
  if (tile.empty()) return;
  if (const int group = uniform(threadIdx.x / kThreads); group == kGroups) {
    keep_registers<40>();
    if (threadIdx.x % kThreads < kWarp) copy_steps(arguments, shared, tile);
  } else {
    take_registers<232>();
    group == 0 ? take_steps<T, kOwn, 0>(arguments.pass, shared, tile)
               : take_steps<T, kOwn, 1>(arguments.pass, shared, tile);
  }
#endif
}

}  // namespace

void pass_twice_on_hopper(Queue& queue, const BackwardPass& pass) {
  const AttentionOp& op = pass.forward;
  const auto map = [&](const Tensor& all) { return map_of_heads(all, op.heads.size, kSide); };
  const CUtensorMap queries = map(op.queries);
  const CUtensorMap output_gradients = map(pass.output_gradient);
  const CUtensorMap keys = map(op.memory.keys);
  const CUtensorMap values = map(op.memory.values);
  with_narrow_type(op.output.dtype, [&]<typename T>(T) {
    const int64_t bytes = 2 * op.heads.size * sizeof(T);
    const unsigned query_wave = op.heads.group * count_cached_heads(op.key_sequences, bytes);
    const unsigned key_wave = count_cached_heads(op.query_sequences, op.heads.group * bytes);
    launch_tiles<QueryTile>(queue, attention_two_passes_kernel<T, Side::queries>, op, (kGroups + 1) * kThreads,
                            sizeof(Shared), Arguments{{queries, output_gradients}, {keys, values}, pass, query_wave});
    launch_tiles<AttentionTile<kSide, Side::keys>>(
        queue, attention_two_passes_kernel<T, Side::keys>, op, (kGroups + 1) * kThreads, sizeof(Shared),
        Arguments{{keys, values}, {queries, output_gradients}, pass, key_wave});
  });
}

}  // namespace partita::cuda
