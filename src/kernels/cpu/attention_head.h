#pragma once

#include <algorithm>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"
#include "kernels/ops.h"

// What attention's forward and backward share.
namespace partita::cpu {

class HeadBias {
 public:
  HeadBias(const PositionBias& bias, int head, Scratch& scratch)
      : reach_(bias.max_distance()), by_key_(bias.by_key.row<float>(head)) {
    if (bias.table.empty()) return;
    auto* values = scratch.matrix(1, bias.bucket.rows).row<float>();
    for (int64_t i = 0; i < bias.bucket.rows; ++i) {
      values[i] = value_at(bias.table.row<void>(bias.bucket.row<int32_t>()[i]), bias.table.dtype, head);
    }
    centre_ = values + reach_;
  }

  // scores[0] is that of key `first`.
  void add(float* scores, int64_t first, int64_t count, int64_t query) const {
    for (int64_t i = 0; by_key_ != nullptr && i < count; ++i) scores[i] += by_key_[first + i];
    if (centre_ == nullptr) return;
    query -= first;
    const int64_t near = std::clamp<int64_t>(query - reach_, 0, count);
    const int64_t far = std::clamp<int64_t>(query + reach_, near, count);
    for (int64_t key = 0; key < near; ++key) scores[key] += centre_[-reach_];
#pragma omp simd
    for (int64_t key = near; key < far; ++key) scores[key] += centre_[key - query];
    for (int64_t key = far; key < count; ++key) scores[key] += centre_[reach_];
  }

  // The reverse of `add`: `by_distance` has a sum for each entry of the bias's `bucket`.
  void add_gradient(const float* gradients, int64_t first, int64_t count, int64_t query, float* by_distance) const {
    if (centre_ == nullptr) return;
    query -= first;
    const int64_t near = std::clamp<int64_t>(query - reach_, 0, count);
    const int64_t far = std::clamp<int64_t>(query + reach_, near, count);
    by_distance[0] += sum_of(gradients, near);
#pragma omp simd
    for (int64_t key = near; key < far; ++key) by_distance[reach_ + key - query] += gradients[key];
    by_distance[2 * reach_] += sum_of(gradients + far, count - far);
  }

 private:
  int64_t reach_;
  const float* by_key_;
  const float* centre_ = nullptr;
};

inline Tensor head_rows(const Tensor& tensor, const Heads& heads, int head, int64_t first, int64_t count) {
  return tensor.slice_rows(first, count).slice_cols(static_cast<int64_t>(head) * heads.size, heads.size);
}

inline KeyValues head_rows(const KeyValues& all, const Heads& heads, int query_head, int64_t first, int64_t count) {
  const int head = query_head / heads.group;
  return {head_rows(all.keys, heads, head, first, count), head_rows(all.values, heads, head, first, count)};
}

struct SequenceRows {
  SequenceRows(const Sequences& sequences, int64_t index)
      : start(*sequences.offsets.row<int32_t>(index)), count(*sequences.offsets.row<int32_t>(index + 1) - start) {}

  int start;
  int count;
};

// Some of a sequence's queries, and the run of keys that they see between them.
struct QueryTile {
  static constexpr int kMostRows = 96;  // bounds the scores held at once

  QueryTile(const AttentionOp& op, int first_query, int query_count, int key_count)
      : first(first_query),
        rows(std::min(kMostRows, query_count - first)),
        first_key(op.heads.first_key(first)),
        seen((op.causal ? first + rows : key_count) - first_key),
        op_(op) {}

  // Row i sees columns begin(i) to end(i) of the run.
  int begin(int i) const { return op_.heads.first_key(first + i) - first_key; }
  int end(int i) const { return op_.causal ? first + i + 1 - first_key : seen; }
  void zero_unseen(float* row, int i) const {
    std::fill(row, row + begin(i), 0.0F);
    std::fill(row + end(i), row + seen, 0.0F);
  }

  int first;
  int rows;
  int first_key;
  int seen;

 private:
  const AttentionOp& op_;
};

// The factors on the weights that the query of `row` gives to `count` keys from `first`.
inline const float* dropout_factors(const Dropout& dropout, int64_t row, int head, int first, int count,
                                    Scratch& scratch) {
  const DropoutRow mask(dropout, *dropout.keys.row<int32_t>(row), head);
  const int64_t pairs = count / 2 + 1;
  auto* factors = scratch.matrix(pairs, 2).row<float>();
#pragma omp simd
  for (int64_t i = 0; i < pairs; ++i) {
    const uint32_t bits = mask.bits(first / 2 + i);
    factors[2 * i] = mask.factor_of(bits & 0xFFFFU);
    factors[2 * i + 1] = mask.factor_of(bits >> 16);
  }
  return factors + first % 2;
}

}  // namespace partita::cpu
