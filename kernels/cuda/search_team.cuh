// A block of threads as the team of kernels/search/team.h. No result depends on the threads' timing.
#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/search/team.h"

namespace partita::cuda {

using search::kInfinity;
using search::Scores;

template <int kThreads>
struct Team {
  template <typename Body>
  __device__ void each(int count, Body body) {
    visit(count, body);
    __syncthreads();
  }

  template <typename Body>
  __device__ void once(Body body) {
    if (threadIdx.x == 0) body();
    __syncthreads();
  }

  template <typename Load, typename Store>
  __device__ void rewrite_columns(int rows, int cols, Load load, Store store) {
    const int at_once = kThreads / rows;
    const int row = threadIdx.x / at_once;
#pragma unroll 1
    for (int first = 0; first < cols; first += at_once) {
      const int col = first + threadIdx.x % at_once;
      const bool exists = row < rows && col < cols;
      const auto value = exists ? load(row, col) : decltype(load(0, 0))();
      __syncthreads();
      if (exists) store(row, col, value);
    }
    __syncthreads();
  }

  template <typename Term>
  __device__ float sum(int count, Term term) {
    float total = 0;
    visit(count, [&](int i) { total += term(i); });
    return reduce_block<kThreads>(total, Sum());
  }

  template <typename Term>
  __device__ float max(int count, Term term) {
    float largest = -kInfinity;
    visit(count, [&](int i) { largest = fmaxf(largest, term(i)); });
    return reduce_block<kThreads>(largest, Maximum());
  }

  __device__ bool are_finite(const float* values, int count) {
    float zero = 0;  // or NaN
    scan_runs<kInFlight>(values, count, /*padding=*/0, [&](const auto& run, auto /*index_at*/) {
#pragma unroll
      for (const float value : run) zero = fmaf(value, 0, zero);
    });
    return __syncthreads_and(zero == 0) != 0;
  }

  // In one pass.
  __device__ float log_sum_exp(const float* values, int count, bool must_be_finite = false) {
    constexpr float kLowest = std::numeric_limits<float>::lowest();
    float own_largest = kLowest;
    float total = 0;
    scan_runs<kInFlight>(values, count, must_be_finite ? kLowest : -kInfinity, [&](const auto& run, auto /*index_at*/) {
      const float before = own_largest;
#pragma unroll
      for (const float value : run) {
        own_largest = fmaxf(own_largest, value);
        if (must_be_finite) total = fmaf(value, 0, total);  // or NaN
      }
      total *= __expf(before - own_largest);
#pragma unroll
      for (const float value : run) total += __expf(value - own_largest);
    });
    const float largest = reduce_block<kThreads>(own_largest, Maximum());
    return largest + logf(reduce_block<kThreads>(total * expf(own_largest - largest), Sum()));
  }

  // Each thread knows its two best, and looks through its keys again only when both are taken. Only the bounds are
  // unrolled: a step has pushed this code out of the caches, so its length costs time.
  template <typename Bound, typename Key, typename Emit>
  __device__ void best(const Scores& scores, Bound bound, Key key, int wanted, Emit emit) {
    if constexpr (std::is_same_v<Bound, Key>) {
      if (wanted <= kWarps && try_few_best(scores, key, wanted, emit)) return;
    }
    __shared__ uint32_t floor;  // if only one is wanted, the ordered bits of the largest key so far
    once([&] { floor = search::ordered_bits(-kInfinity); });
    uint64_t taken = ~uint64_t{0};
    uint64_t first = 0;
    uint64_t second = 0;
    int won = 0;
    for (int place = 0; place < wanted; ++place) {
      float least = -kInfinity;
      const auto consider = [&](int index) {
        const uint64_t rank = search::rank_of(key(index, scores.values[index]), index);
        if (rank >= taken || rank < second) return;
        second = rank < first ? rank : first;
        first = rank < first ? first : rank;
        if (wanted == 1) atomicMax(&floor, static_cast<uint32_t>(first >> 32));
        // Banned tokens come in order, so later ones cannot enter.
        if (const uint64_t last = wanted == 1 ? first : second; last != 0)
          least = fmaxf(search::from_ordered_bits(last >> 32), -std::numeric_limits<float>::max());
      };
      const auto sift = [&]<int kCount>(const float(&values)[kCount], auto index_at) {
        const auto raise_least = [&] {
          if (wanted == 1) least = fmaxf(least, search::from_ordered_bits(*static_cast<volatile uint32_t*>(&floor)));
        };
        float bounds[kCount];
        float largest = -kInfinity;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          bounds[i] = bound(index_at(i), values[i]);
          largest = fmaxf(largest, bounds[i]);
        }
        raise_least();
        if (largest < least) return;
        uint32_t open = 0;
#pragma unroll
        for (int i = 0; i < kCount; ++i) open |= (index_at(i) < scores.count ? 1U : 0U) << i;
        for (;; raise_least()) {
          int top = -1;
          float highest = least;
#pragma unroll
          for (int i = kCount - 1; i >= 0; --i) {
            if ((open >> i & 1) != 0 && !(bounds[i] < highest)) {
              top = i;
              highest = bounds[i];
            }
          }
          if (top < 0) return;
          open ^= 1U << top;
          consider(index_at(top));
        }
      };
      if (first == 0) scan_runs<4>(scores.values, scores.count, -kInfinity, sift);
      taken = reduce_block<kThreads>(first, [](uint64_t left, uint64_t right) { return left < right ? right : left; });
      // Up to a block's worth are emitted at once, since each waits for memory.
      if (place % kThreads == threadIdx.x) won = search::index_of(taken);
      if ((place + 1 == wanted || (place + 1) % kThreads == 0) && threadIdx.x <= place % kThreads)
        emit(place - place % kThreads + threadIdx.x, won);
      if (first != taken) continue;
      first = second;
      second = 0;
    }
    __syncthreads();
  }

  // Weights are summed as integers, so their order does not matter. A histogram finds the few keys among which the goal
  // is reached, and the key is then found a bit at a time.
  template <typename Key, typename Weight>
  __device__ float threshold(int count, Key key, Weight weight, float goal) {
    const float scale = goal >= 1 ? 1 : 0x1p31F;
    const auto units_of = [&](int i) { return __float2uint_rn(weight(i) * scale); };
    const uint32_t units = __float2uint_ru(fmaxf(goal * scale, 1));  // a goal of 0 takes the largest key
    Lists& lists = shared_lists();
    Boundary boundary{};
    int listed = count;
    if (count > Scores::kMostListed) {
      const float largest = max(count, key);
      const auto bin_of = [&](int i) { return static_cast<int>(fminf((largest - key(i)) * kBinsInUnit, kBins - 1)); };
      each(kBins, [&](int bin) { lists.bins[bin] = 0; });
      each_loaded(
          count,
          [&](int i) {
            return Entry{static_cast<uint32_t>(bin_of(i)), units_of(i)};
          },
          [&](int, const Entry& entry) {
            if (entry.value > 0) atomicAdd(&lists.bins[entry.key], entry.value);
          });
      boundary = find_boundary(lists, units);
      if (boundary.bin < 0) return -kInfinity;
      listed = collect(
          count, bin_of, [&](int bin) { return bin == boundary.bin; },
          [&](int i) {
            return Entry{search::ordered_bits(key(i)), units_of(i)};
          });
    } else {
      each(count, [&](int i) { lists.entries[i] = {search::ordered_bits(key(i)), units_of(i)}; });
    }

    const uint32_t found = largest_bits([&](uint32_t trial) {
      uint32_t total = 0;
      if (listed <= Scores::kMostListed) {
        visit(listed, [&](int i) { total += lists.entries[i].key >= trial ? lists.entries[i].value : 0; });
        if (threadIdx.x == 0) total += boundary.units_before;
      } else {
        visit(count, [&](int i) { total += search::ordered_bits(key(i)) >= trial ? units_of(i) : 0; });
      }
      return reduce_block<kThreads>(total, [](uint32_t left, uint32_t right) { return left + right; }) >= units;
    });
    return found <= search::ordered_bits(-kInfinity) ? -kInfinity : search::from_ordered_bits(found);
  }

  // At least `wanted` scores reach the `wanted`th largest of the threads' own maxima, and seldom many more.
  __device__ Scores shortlist(const Scores& all, int wanted) {
    static_assert(kThreads >= Scores::kMostListed / 2);
    if (!all.gains_by_shortlist(wanted)) return all;
    float own = -kInfinity;
    visit(all.count, [&](int id) { own = fmaxf(own, all.values[id]); });
    const float least = search::from_ordered_bits(largest_bits(
        [&](uint32_t trial) { return __syncthreads_count(search::ordered_bits(own) >= trial) >= wanted; }));
    const int count = collect(
        all.count, [&](int id) { return all.values[id]; }, [&](float score) { return score >= least; },
        [&](int id) {
          return Entry{static_cast<uint32_t>(id), __float_as_uint(all.values[id])};
        });
    if (count > Scores::kMostListed) return all;
    Lists& lists = shared_lists();
    each(count, [&](int i) {
      const Entry entry = lists.entries[i];
      int place = 0;
      for (int other = 0; other < count; ++other) place += lists.entries[other].key < entry.key ? 1 : 0;
      lists.ids[place] = static_cast<int32_t>(entry.key);
      lists.scores[place] = __uint_as_float(entry.value);
    });
    return {lists.scores, count, lists.ids};
  }

 private:
  static constexpr int kWarps = kThreads / kWarp;
  static constexpr int kInFlight = 8;  // loads of a thread
  // A histogram covers keys down to 32 under the largest, and its last bin takes all the rest.
  static constexpr int kBins = 2 * kThreads;
  static constexpr float kBinsInUnit = kBins / 32;

  struct Entry {
    uint32_t key;
    uint32_t value;
  };
  struct Boundary {
    int bin;  // in which the goal is reached, or -1
    uint32_t units_before;
  };
  struct Lists {
    uint32_t bins[kBins];
    Boundary boundary;
    int entry_count;
    Entry entries[Scores::kMostListed];
    int32_t ids[Scores::kMostListed];
    alignas(16) float scores[Scores::kMostListed];
  };

  __device__ static Lists& shared_lists() {
    __shared__ Lists lists;
    return lists;
  }

  template <typename Body>
  __device__ void visit(int count, Body body) {
#pragma unroll kInFlight
    for (int i = threadIdx.x; i < count; i += kThreads) body(i);
  }

  // Calls `body(run, index_at)` for this thread's share of the values, in runs of kLoads times four, which `padding`
  // fills up. A block reads a row as fast as the bytes that it has in flight allow.
  template <int kLoads, typename Body>
  __device__ void scan_runs(const float* values, int count, float padding, Body body) {
    using Four = Run<float, 4>;
#pragma unroll 1
    for (int start = 4 * threadIdx.x; start < count; start += 4 * kLoads * kThreads) {
      const auto index_at = [&](int i) { return start + i / 4 * 4 * kThreads + i % 4; };
      float run[4 * kLoads];
#pragma unroll
      for (int i = 0; i < 4 * kLoads; i += 4) {
        Four loaded{{padding, padding, padding, padding}};
        if (index_at(i) < count) loaded = *reinterpret_cast<const Four*>(values + index_at(i));
#pragma unroll
        for (int j = 0; j < 4; ++j) run[i + j] = loaded[j];
      }
      if (count % 4 != 0 && threadIdx.x == count / 4 % kThreads) {
#pragma unroll
        for (int i = 0; i < 4 * kLoads; ++i) run[i] = index_at(i) < count ? run[i] : padding;
      }
      body(run, index_at);
    }
  }

  // `best` for a few cheap keys. At least `wanted` keys reach the `wanted`th largest of the warps' maxima, and seldom
  // many more, so those are listed and sorted. It emits nothing and returns false if they are too many.
  template <typename Key, typename Emit>
  __device__ bool try_few_best(const Scores& scores, Key key, int wanted, Emit emit) {
    static_assert(kWarps == kWarp);
    constexpr int kMostSorted = 256;
    __shared__ float maxima[kWarps];
    __shared__ uint32_t floor;  // as ordered bits
    __shared__ int listed;
    __shared__ uint64_t ranks[kMostSorted];
    const int lane = threadIdx.x % kWarp;
    float own = -kInfinity;
    scan_runs<kInFlight>(scores.values, scores.count, -kInfinity, [&](const auto& run, auto index_at) {
#pragma unroll
      for (int i = 0; i < 4 * kInFlight; ++i) own = fmaxf(own, key(index_at(i), run[i]));
    });
    const float largest = reduce_lanes(own, Maximum());
    if (lane == 0) maxima[threadIdx.x / kWarp] = largest;
    once([&] { floor = listed = 0; });
    if (__popc(__ballot_sync(kAllLanes, maxima[lane] >= largest)) >= wanted && lane == 0)
      atomicMax(&floor, search::ordered_bits(largest));
    __syncthreads();

    // A warp looks through one thread's share at a time.
    const float least = search::from_ordered_bits(floor);
    const auto has_room = [&] { return *static_cast<volatile int*>(&listed) <= kMostSorted; };
    for (uint32_t open = __ballot_sync(kAllLanes, own >= least); open != 0 && has_room(); open &= open - 1) {
      const int owner = threadIdx.x - lane + __ffs(open) - 1;
#pragma unroll 1
      for (int first = 4 * (owner + lane * kThreads); first < scores.count; first += 4 * kWarp * kThreads) {
        const auto four = *reinterpret_cast<const Run<float, 4>*>(scores.values + first);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float found = key(first + i, four[i]);
          if (first + i >= scores.count || !(found >= least)) continue;
          if (const int place = atomicAdd(&listed, 1); place < kMostSorted)
            ranks[place] = search::rank_of(found, first + i);
        }
      }
    }
    __syncthreads();
    if (listed < wanted || listed > kMostSorted) return false;
    if (threadIdx.x < listed) {
      int place = 0;
      for (int other = 0; other < listed; ++other) place += ranks[other] > ranks[threadIdx.x] ? 1 : 0;
      if (place < wanted) emit(place, search::index_of(ranks[threadIdx.x]));
    }
    __syncthreads();
    return true;
  }

  // `each` for a body that writes to memory, which would keep the compiler from loading ahead.
  template <typename Load, typename Body>
  __device__ void each_loaded(int count, Load load, Body body) {
    for (int start = threadIdx.x; start < count; start += kInFlight * kThreads) {
      decltype(load(0)) values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) values[i] = load(min(start + i * kThreads, count - 1));
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (start + i * kThreads < count) body(start + i * kThreads, values[i]);
      }
    }
    __syncthreads();
  }

  // Lists an entry for each i whose loaded value is wanted, in any order. Returns how many there are, listed or not.
  template <typename Load, typename Wanted, typename EntryOf>
  __device__ int collect(int count, Load load, Wanted wanted, EntryOf entry_of) {
    Lists& lists = shared_lists();
    once([&] { lists.entry_count = 0; });
    each_loaded(count, load, [&](int i, auto value) {
      if (!wanted(value)) return;
      if (const int place = atomicAdd(&lists.entry_count, 1); place < Scores::kMostListed)
        lists.entries[place] = entry_of(i);
    });
    return lists.entry_count;
  }

  __device__ Boundary find_boundary(Lists& lists, uint32_t goal) {
    __shared__ uint32_t warp_totals[kWarps];
    const uint32_t own[2] = {lists.bins[2 * threadIdx.x], lists.bins[2 * threadIdx.x + 1]};
    uint32_t through = own[0] + own[1];
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const uint32_t earlier = __shfl_up_sync(kAllLanes, through, distance);
      if (threadIdx.x % kWarp >= distance) through += earlier;
    }
    if (threadIdx.x % kWarp == kWarp - 1) warp_totals[threadIdx.x / kWarp] = through;
    once([&] { lists.boundary = {-1, 0}; });
    for (int warp = 0; warp < threadIdx.x / kWarp; ++warp) through += warp_totals[warp];
    const uint32_t before = through - own[0] - own[1];
    if (before < goal && through >= goal) {
      const bool is_second = before + own[0] < goal;
      lists.boundary = {static_cast<int>(2 * threadIdx.x) + (is_second ? 1 : 0), before + (is_second ? own[0] : 0)};
    }
    __syncthreads();
    return lists.boundary;
  }

  // The largest ordered bits of a value that `holds`, which must also hold for all smaller ones.
  template <typename Holds>
  __device__ static uint32_t largest_bits(Holds holds) {
    uint32_t found = 0;
#pragma unroll 1
    for (uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
      if (const uint32_t trial = found | bit; trial <= search::ordered_bits(kInfinity) && holds(trial)) found = trial;
    }
    return found;
  }
};

}  // namespace partita::cuda
