#pragma once

#include <functional>

#include "model/layers/embedding.h"

namespace partita {

// Turns features, T [rows, embedding width], into logits, one range of the vocabulary at a time.
class LmHead {
 public:
  // The table is the token embedding's if the two are tied.
  LmHead(const Embedding& table, std::optional<ParameterId> bias, float cap)
      : ranges_(table.ranges()), bias_(bias), cap_(cap) {}

  // `logits` is fp32 [rows, vocabulary].
  void compute_logits(const Pass& pass, const Tensor& features, const Tensor& logits) const;
  // Folds whole rows of logits as `score` does, and so gives the same summaries, less the labels' logits.
  void summarize(Kernels& kernels, const Tensor& logits, float temperature, const Tensor& summaries) const;
  // Fills the batch's summaries, one for each row of `features`, without ever holding all the logits. In training,
  // those of the last ranges stay in the backward scratch, as far as it holds them.
  void score(const Pass& pass, const Tensor& features) const;
  // After `score`. Logits that were not kept are computed again. `weights` has a LabelWeight for each row, and
  // `features_gradient` is fp32.
  void backward(const Pass& pass, const Tensor& features, const Tensor& weights, const Tensor& features_gradient) const;

  int64_t range_count() const { return std::ssize(ranges_); }
  int64_t widest_range() const { return ranges_.front().count; }
  // The most rows of a range whose gradient backward holds at once. They decide how the table's gradient is summed, so
  // they do not depend on what is kept.
  int64_t gradient_rows(DType dtype) const;

 private:
  using Range = Embedding::Range;
  using TileUse = std::function<void(const FoldLogitsOp& tile, int64_t first_row)>;

  int64_t vocabulary() const { return ranges_.back().first_id + ranges_.back().count; }
  // For all rows, and without the logits themselves. It names where they stay for backward, if they do.
  FoldLogitsOp folding(const Pass& pass, const Range& range, int64_t rows) const;
  // Computes the logits of `all`, as many at a time as there is room for, and gives them to `use`.
  void for_each_tile(const Pass& pass, const Lease& lease, const Range& range, const Tensor& features,
                     const FoldLogitsOp& all, const TileUse& use) const;

  std::vector<Range> ranges_;
  std::optional<ParameterId> bias_;
  float cap_;
};

}  // namespace partita
