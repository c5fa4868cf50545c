#pragma once

#include "kernels/ops.h"

namespace partita {

// The two parts of an AttentionBackwardOp's scratch.
class AttentionScratch {
 public:
  // Each strip of this many queries sums the bias's gradient by itself, so that no sum depends on timing.
  static constexpr int kStrip = 16;

  AttentionScratch(const Heads& heads, int max_distance, int64_t sequences, int64_t query_rows)
      : heads_(heads.count),
        query_rows_(query_rows),
        strips_(query_rows / kStrip + sequences),
        distances_(2 * max_distance + 1) {}
  explicit AttentionScratch(const AttentionOp& op)
      : AttentionScratch(op.heads, op.bias.max_distance(), op.query_sequences.count, op.queries.rows) {}

  // No two sequences share a strip.
  static constexpr int first_strip(int sequence, int first_row) { return first_row / kStrip + sequence; }

  int64_t size() const { return heads_ * (2 * query_rows_ + strips_ * distances_); }
  // [heads, 2 * query rows]: two values for each softmax.
  Tensor softmaxes(const Tensor& scratch) const { return scratch.reshaped(heads_, 2 * query_rows_); }
  // [strips * heads, distances]
  Tensor distance_sums(const Tensor& scratch) const {
    return scratch.slice_cols(heads_ * 2 * query_rows_, 0).reshaped(strips_ * heads_, distances_);
  }

 private:
  int64_t heads_;
  int64_t query_rows_;
  int64_t strips_;
  int64_t distances_;
};

}  // namespace partita
