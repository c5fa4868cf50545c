#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

// The search is written once, for a team that works on one row or one prompt: a block of GPU threads, or one CPU
// thread. Every member makes the same calls, each of which returns once all have finished it:
//
//   each(n, body)                   body(i) for i under n, in any order
//   once(body)                      body(), on one member
//   rewrite_columns(rows, cols, load, store)
//                                   store(row, col, load(row, col)), with all of a column's loads before its stores
//   sum(n, term), max(n, term)
//   are_finite(values, n)
//   log_sum_exp(values, n, must_be_finite)
//                                   with that flag, the result is finite only if all values are
//   best(scores, bound, key, count, emit)
//                                   emit(place, i) for the `count` largest of key(i, score), the lowest i first among
//                                   equals. bound(i, score) is at least the key, and may spare the cost of that. Its i
//                                   may be out of range. A cheap key is its own bound
//   threshold(n, key, weight, goal) the largest key whose weight, with that of all larger keys, reaches the goal;
//                                   minus infinity if none does. Weights are ones, or probabilities with a goal under 1
//   shortlist(scores, count)        a copy of a few scores that include the `count` largest, in order of id. If that
//                                   would be no great gain, the scores themselves
#ifdef __CUDACC__
#define PARTITA_ON_DEVICE __device__
#else
#define PARTITA_ON_DEVICE
#endif

namespace partita::search {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// One row's scores, for all of the vocabulary or for some of it.
struct Scores {
  static constexpr int kMostListed = 2048;

  float* values = nullptr;  // with room for a multiple of four, at a multiple of 16 bytes
  int count = 0;
  const int32_t* ids = nullptr;

  constexpr int32_t id(int index) const { return ids != nullptr ? ids[index] : index; }
  constexpr bool gains_by_shortlist(int wanted) const { return count > 2 * kMostListed && wanted <= kMostListed / 4; }
};

// Bits that sort as the values do.
constexpr uint32_t ordered_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value + 0.0F);
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

constexpr float from_ordered_bits(uint32_t bits) {
  return std::bit_cast<float>((bits >> 31) != 0 ? bits & 0x7FFFFFFFU : ~bits);
}

// Larger for a larger key, and then for a lower index. It is never 0.
constexpr uint64_t rank_of(float key, int index) {
  return uint64_t{ordered_bits(key)} << 32 | ~static_cast<uint32_t>(index);
}

constexpr int index_of(uint64_t rank) { return static_cast<int>(~static_cast<uint32_t>(rank)); }

}  // namespace partita::search
