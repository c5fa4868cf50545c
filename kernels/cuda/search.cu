// The search of kernels/search, with a block as its team.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/search/advance.h"
#include "kernels/search/rank.h"

namespace partita::cuda {
namespace {

using search::kInfinity;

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

  __device__ float log_sum_exp(const float* values, int count) {
    const float largest = max(count, [&](int i) { return values[i]; });
    if (largest == -kInfinity) return largest;
    return largest + logf(sum(count, [&](int i) { return expf(values[i] - largest); }));
  }

  // Each thread knows its two best, and looks through its keys again only when both are taken.
  template <typename Key, typename Emit>
  __device__ void best(int count, Key key, int wanted, Emit emit) {
    uint64_t taken = ~uint64_t{0};
    uint64_t first = 0;
    uint64_t second = 0;
    for (int place = 0; place < wanted; ++place) {
      if (first == 0) {
        visit(count, [&](int i) {
          const uint64_t rank = search::rank_of(key(i), i);
          if (rank >= taken || rank < second) return;
          second = rank < first ? rank : first;
          first = rank < first ? first : rank;
        });
      }
      taken = reduce_block<kThreads>(first, [](uint64_t left, uint64_t right) { return left < right ? right : left; });
      if (first != taken) continue;
      emit(place, search::index_of(taken));
      first = second;
      second = 0;
    }
    __syncthreads();
  }

  // Finds the key a bit at a time.
  template <typename Key, typename Weight>
  __device__ float threshold(int count, Key key, Weight weight, float goal) {
    uint32_t found = 0;
    for (uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
      const uint32_t trial = found | bit;
      if (trial > search::ordered_bits(kInfinity)) continue;
      if (sum(count, [&](int i) { return search::ordered_bits(key(i)) >= trial ? weight(i) : 0; }) >= goal)
        found = trial;
    }
    return found <= search::ordered_bits(-kInfinity) ? -kInfinity : search::from_ordered_bits(found);
  }

 private:
  template <typename Body>
  __device__ void visit(int count, Body body) {
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += kThreads) body(i);
  }
};

constexpr int kRankThreads = 1024;
constexpr int kAdvanceThreads = 128;

__global__ void __launch_bounds__(kRankThreads) rank_kernel(const __grid_constant__ SearchOp op) {
  admit_successor();
  await_predecessor();
  Team<kRankThreads> team;
  search::rank_candidates(team, op, blockIdx.x);
}

__global__ void __launch_bounds__(kAdvanceThreads) advance_kernel(const __grid_constant__ SearchOp op) {
  admit_successor();
  await_predecessor();
  Team<kAdvanceThreads> team;
  search::advance(team, op, blockIdx.x);
}

}  // namespace

void step_search(Queue& queue, const SearchOp& op) {
  if (op.parts.constrains || op.parts.ranks) launch(queue, rank_kernel, op.row_count, kRankThreads, 0, op);
  if (op.parts.advances) launch(queue, advance_kernel, op.row_count / op.rows_of_a_search(), kAdvanceThreads, 0, op);
}

}  // namespace partita::cuda
