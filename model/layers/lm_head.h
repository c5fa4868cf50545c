#pragma once

#include <functional>

#include "model/layers/embedding.h"

namespace partita {

// Turns features, T [rows, embedding width], into logits, one range of the vocabulary at a time.
class LmHead {
 public:
  // The table is the token embedding's if the two are tied.
  LmHead(const Embedding& table, std::optional<ParameterId> bias) : ranges_(table.ranges()), bias_(bias) {}

  // `logits` is fp32 [rows, vocabulary].
  void compute_logits(const Pass& pass, const Tensor& features, const Tensor& logits) const;
  // Fills the batch's summaries, one for each row of `features`, without ever holding all the logits. In training,
  // those of the last ranges stay in the backward scratch, as far as it holds them.
  void score(const Pass& pass, const Tensor& features) const;
  // After `score`. Logits that were not kept are computed again. `weights` has a LabelWeight for each row, and
  // `features_gradient` is fp32.
  void backward(const Pass& pass, const Tensor& features, const Tensor& weights, const Tensor& features_gradient) const;

 private:
  using Range = Embedding::Range;
  using TileUse = std::function<void(const Lease&, const FoldLogitsOp& tile, int64_t first_row)>;

  int64_t vocabulary() const { return ranges_.back().first_id + ranges_.back().count; }
  // Where a range's logits stay for backward; empty if they do not.
  Tensor kept_logits(const Pass& pass, const Range& range, int64_t rows) const;
  // Gives `use` a range's logits, a tile of rows at a time.
  void for_each_tile(const Pass& pass, const Range& range, const Tensor& features, bool reuses_kept,
                     const TileUse& use) const;

  std::vector<Range> ranges_;
  std::optional<ParameterId> bias_;
};

}  // namespace partita
