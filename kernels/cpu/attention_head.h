#pragma once

#include <algorithm>

#include "kernels/cpu/row_products.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"
#include "kernels/ops.h"

// What attention's forward and backward share.
namespace partita::cpu {

class HeadBias {
 public:
  HeadBias(const PositionBias& bias, int head, Scratch& scratch)
      : reach_(bias.max_distance()), by_key_(bias.by_key.row<float>(head)) {
    if (!bias.sinks.empty()) sink_ = value_at(bias.sinks.data, bias.sinks.dtype, head);
    if (bias.table.empty()) return;
    auto* values = scratch.matrix(1, bias.bucket.rows).row<float>();
    for (int64_t i = 0; i < bias.bucket.rows; ++i) {
      values[i] = value_at(bias.table.row<void>(bias.bucket.row<int32_t>()[i]), bias.table.dtype, head);
    }
    centre_ = values + reach_;
  }

  // Minus infinity if there is none.
  float sink() const { return sink_; }

  // scores[0] is that of key `first`.
  void add(float* scores, int64_t first, int64_t count, int64_t query) const {
    if (by_key_ != nullptr) cpu::add(by_key_ + first, scores, count);
    if (centre_ == nullptr) return;
    query -= first;
    const int64_t near = std::clamp<int64_t>(query - reach_, 0, count);
    const int64_t far = std::clamp<int64_t>(query + reach_, near, count);
    rescale(scores, near, 1, centre_[-reach_]);
    if (far > near) cpu::add(centre_ + (near - query), scores + near, far - near);
    rescale(scores + far, count - far, 1, centre_[reach_]);
  }

  // The reverse of `add`: `by_distance` has a sum for each entry of the bias's `bucket`.
  void add_gradient(const float* gradients, int64_t first, int64_t count, int64_t query, float* by_distance) const {
    if (centre_ == nullptr) return;
    query -= first;
    const int64_t near = std::clamp<int64_t>(query - reach_, 0, count);
    const int64_t far = std::clamp<int64_t>(query + reach_, near, count);
    by_distance[0] += sum_of(gradients, near);
    if (far > near) cpu::add(gradients + near, by_distance + (reach_ + near - query), far - near);
    by_distance[2 * reach_] += sum_of(gradients + far, count - far);
  }

 private:
  int64_t reach_;
  const float* by_key_;
  const float* centre_ = nullptr;
  float sink_ = -INFINITY;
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

  QueryTile(const Heads& heads, bool causal, int first_query, int query_count, int key_count)
      : first(first_query),
        rows(std::min(kMostRows, query_count - first)),
        first_key(heads.first_key(first)),
        seen((causal ? first + rows : key_count) - first_key),
        heads_(heads),
        causal_(causal) {}

  // Row i sees columns begin(i) to end(i) of the run.
  int begin(int i) const { return heads_.first_key(first + i) - first_key; }
  int end(int i) const { return causal_ ? first + i + 1 - first_key : seen; }
  void zero_unseen(float* row, int i) const {
    std::fill(row, row + begin(i), 0.0F);
    std::fill(row + end(i), row + seen, 0.0F);
  }

  int first;
  int rows;
  int first_key;
  int seen;

 private:
  const Heads& heads_;
  bool causal_;
};

// One head's keys or values of a sequence, copied into the form that many queries multiply fastest.
class HeadMatrix {
 public:
  // fp32 and dense: in place, the rows lie so far apart that they would share a few cache sets.
  Tensor dense(const Tensor& rows) { return Scratch::copy(rows, dense_.matrix(rows.rows, rows.cols)); }

  Tensor transposed(const Tensor& rows) {
    // An odd number of cache lines spreads the rows over the sets. The padding also lets a product read whole vectors.
    const Tensor result = transposed_.matrix(rows.cols, round_up(rows.rows, 2 * kPadding) + kPadding);
    transpose(dense_.widened(rows), result);
    return result;
  }

  static constexpr int64_t kPadding = 16;

 private:
  Scratch dense_;
  Scratch transposed_;
};

// The products of `rows` with the tile's keys, whose matrix is from HeadMatrix::transposed.
inline Tensor tile_products(const Tensor& rows, const Tensor& transposed, const QueryTile& tile, Scratch& scratch) {
  const Tensor products = scratch.matrix(rows.rows, round_up(tile.seen, HeadMatrix::kPadding));
  combine_rows(rows, transposed.slice_cols(tile.first_key, products.cols), products, /*accumulate=*/false);
  return products.slice_cols(0, tile.seen);
}

// Drops some of the weights that the query of `row` gives to `count` keys from `first`.
inline void drop_weights(const Dropout& dropout, int64_t row, int head, int first, float* weights, int count) {
  if (dropout.exists()) apply_mask(DropoutRow(dropout, *dropout.keys.row<int32_t>(row), head), first, weights, count);
}

}  // namespace partita::cpu
