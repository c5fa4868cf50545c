#pragma once

#include <vector>

#include "model/weights.h"

namespace partita {

// An embedding, a head or a table of positions. It is often several blocks large, so it is cut by rows into units no
// larger than those declared before it: no budget has to hold it whole, and gathers stay even.
class RowTable {
 public:
  RowTable(TableBuilder& table, const Piece& whole);

  void embed(const Pass& pass, EmbedOp op) const;
  void embed_backward(const Pass& pass, EmbedBackwardOp op) const;
  // `features` is T, `bias` is T [1, vocabulary] or empty, and `logits` is fp32 [rows, vocabulary].
  void project(const Pass& pass, const Tensor& features, const Tensor& bias, const Tensor& logits) const;
  // The workspace's summaries for its labels, without ever holding all the logits.
  void summarize(const Pass& pass, const Tensor& features, const Tensor& bias) const;
  // Straight after `summarize`. The logits of the last ranges are still on the tape, as far as it holds them, and the
  // rest are computed again. `features_gradient` is fp32, and `bias_gradient` may be empty.
  void loss_backward(const Pass& pass, const Tensor& features, const Tensor& bias, const Tensor& features_gradient,
                     const Tensor& bias_gradient) const;

 private:
  struct Range {
    UnitId unit;
    ParameterId rows;
    int64_t first_id;
    int64_t count;

    Tensor part_of(const Tensor& bias) const { return bias.empty() ? bias : bias.slice_cols(first_id, count); }
  };

  enum class Turn { forward, backward };

  int64_t vocabulary() const { return ranges_.back().first_id + ranges_.back().count; }
  // Where the tape keeps a range's logits for backward; empty if it does not.
  Tensor kept_logits(const Pass& pass, const Range& range, int64_t rows) const;
  // A range's logits, a tile of rows at a time. `use` also gets the tile's first row.
  void for_each_tile(const Pass& pass, Turn turn, const Range& range, const Tensor& features, const Tensor& bias,
                     const std::function<void(const Lease&, const FoldLogitsOp&, int64_t)>& use) const;

  std::vector<Range> ranges_;
};

}  // namespace partita
