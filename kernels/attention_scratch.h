#pragma once

#include "kernels/ops.h"

namespace partita {

// The parts of an AttentionBackwardOp's scratch.
class AttentionScratch {
 public:
  // Each strip of this many queries sums the bias's gradient by itself, so that no sum depends on timing.
  static constexpr int kStrip = 16;
  // If sequences have this many queries on average, a GPU may sum the queries' gradients in tiles of so many values.
  static constexpr int kLongSequence = 256;
  static constexpr int kTileValues = 8192;

  AttentionScratch(const Heads& heads, int max_distance, int64_t sequences, int64_t query_rows)
      : heads_(heads.count),
        query_rows_(query_rows),
        strips_(query_rows / kStrip + sequences),
        distances_(2 * max_distance + 1),
        tiles_(heads.size > 128 || max_distance > 0 || query_rows < kLongSequence
                   ? 0
                   : heads_ * (query_rows / (heads.size > 64 ? 64 : 128) +
                               std::min(sequences, query_rows / kLongSequence))) {}
  explicit AttentionScratch(const AttentionOp& op)
      : AttentionScratch(op.heads, op.bias.max_distance(), op.query_sequences.count, op.queries.rows) {}

  // No two sequences share a strip.
  static constexpr int first_strip(int sequence, int first_row) { return first_row / kStrip + sequence; }

  int64_t size() const { return counts_start() + tiles_ + 1; }
  // [tiles, kTileValues]
  Tensor tile_sums(const Tensor& scratch) const { return scratch.reshaped(tiles_, kTileValues); }
  // [heads, 2 * query rows]: two values for each softmax.
  Tensor softmaxes(const Tensor& scratch) const { return from(scratch, tiles_ * kTileValues, heads_, 2 * query_rows_); }
  // [strips * heads, distances]
  Tensor distance_sums(const Tensor& scratch) const {
    return from(scratch, distances_start(), strips_ * heads_, distances_);
  }
  // [tiles + 1, 1], of integers: the terms in each tile's sum so far, and then the work that blocks have taken.
  Tensor counts(const Tensor& scratch) const { return from(scratch, counts_start(), tiles_ + 1, 1); }

 private:
  static Tensor from(const Tensor& scratch, int64_t start, int64_t rows, int64_t cols) {
    return scratch.slice_cols(start, 0).reshaped(rows, cols);
  }
  int64_t distances_start() const { return tiles_ * kTileValues + heads_ * 2 * query_rows_; }
  int64_t counts_start() const { return distances_start() + strips_ * heads_ * distances_; }

  int64_t heads_;
  int64_t query_rows_;
  int64_t strips_;
  int64_t distances_;
  int64_t tiles_;
};

}  // namespace partita
