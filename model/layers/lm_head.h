#pragma once

#include "model/layers/embedding.h"

namespace partita {

// Turns features, T [rows, embedding width], into logits, one range of the vocabulary at a time.
class LmHead {
 public:
  // The table is the token embedding's if the two are tied.
  LmHead(const Embedding& table, std::optional<ParameterId> bias, float cap) : table_(table), bias_(bias), cap_(cap) {}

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

  int64_t widest_range() const { return ranges().front().count; }
  // The most rows of a range whose gradient backward holds at once. They decide how the table's gradient is summed, so
  // they do not depend on what is kept.
  int64_t gradient_rows(DType dtype) const;
  // The most shifts that so many kept logits have, in at most `rows` rows.
  int64_t shifts_for(int64_t logits, int64_t rows) const;

 private:
  using Range = Embedding::Range;

  const std::vector<Range>& ranges() const { return table_.ranges(); }
  int64_t vocabulary() const { return ranges().back().first_id + ranges().back().count; }
  // For all rows. It names where the logits stay for backward, if they do.
  LogitFold folding(const Pass& pass, const Range& range, int64_t rows) const;
  LmHeadOp operation(const Pass& pass, const Range& range, const Tensor& features, const LogitFold& fold) const;

  Embedding table_;
  std::optional<ParameterId> bias_;
  float cap_;
};

}  // namespace partita
