#include "model/layers/lm_head.h"

#include <algorithm>

namespace partita {
namespace {

// Of a bias or its gradient, which may be empty.
Tensor part_of(const Tensor& vector, const Embedding::Range& range) {
  return vector.empty() ? vector : vector.slice_cols(range.first_id, range.count);
}

}  // namespace

void LmHead::compute_logits(const Pass& pass, const Tensor& features, const Tensor& logits) const {
  for (const Range& range : ranges_) {
    const Tensor part = logits.slice_cols(range.first_id, range.count);
    Lease(pass.parameters, range.unit)
        .linear(range.weight, {.input = features, .bias = part_of(pass.vector(bias_), range), .output = part});
  }
}

void LmHead::score(const Pass& pass, const Tensor& features) const {
  for (const Range& range : ranges_) {
    for_each_tile(pass, range, features, /*reuses_kept=*/false,
                  [&](const Lease&, const FoldLogitsOp& tile, int64_t) { pass.kernels.fold_logits(tile); });
  }
}

void LmHead::backward(const Pass& pass, const Tensor& features, const Tensor& weights,
                      const Tensor& features_gradient) const {
  const TrainingPass& training = *pass.training;
  const Tensor bias_gradient = pass.vector_gradient(bias_);
  // From the range that was leased last, and may still be gathered.
  for (auto range = ranges_.rbegin(); range != ranges_.rend(); ++range) {
    const auto through_tile = [&](const Lease& lease, const FoldLogitsOp& tile, int64_t first) {
      const int64_t rows = tile.logits.rows;
      const Tensor& gradient = tile.logits;
      training.kernels.logit_gradient({tile, vocabulary(), weights.slice_rows(first, rows), gradient});
      lease.linear_backward(range->weight, {gradient, features_gradient.slice_rows(first, rows),
                                            /*accumulate=*/range != ranges_.rbegin()});
      training.gradients->add_weight_gradient(range->weight, gradient, features.slice_rows(first, rows));
      if (!bias_gradient.empty()) training.kernels.sum_rows(gradient, part_of(bias_gradient, *range));
    };
    for_each_tile(pass, *range, features, /*reuses_kept=*/true, through_tile);
    training.gradients->finish(range->unit);
  }
}

Tensor LmHead::kept_logits(const Pass& pass, const Range& range, int64_t rows) const {
  if (pass.training == nullptr) return {};
  const Tensor& memory = pass.training->scratch.logits;
  const auto first_kept = std::ranges::find_if(
      ranges_, [&](const Range& first) { return rows * (vocabulary() - first.first_id) <= memory.cols; });
  if (first_kept == ranges_.end() || range.first_id < first_kept->first_id) return {};
  return memory.slice_cols(rows * (range.first_id - first_kept->first_id), rows * range.count)
      .reshaped(rows, range.count);
}

void LmHead::for_each_tile(const Pass& pass, const Range& range, const Tensor& features, bool reuses_kept,
                           const TileUse& use) const {
  const Lease lease(pass.parameters, range.unit);
  if (features.empty()) return;
  const Tensor kept = kept_logits(pass, range, features.rows);
  const Tensor memory =
      pass.training != nullptr ? pass.training->scratch.logits : pass.scratch.logits_within(pass.limits, vocabulary());
  const int64_t tile = ceil_div(features.rows, ceil_div(features.rows, memory.cols / range.count));
  for (int64_t first = 0; first < features.rows; first += tile) {
    const int64_t rows = std::min(tile, features.rows - first);
    const Tensor logits = kept.empty() ? memory.reshaped(rows, range.count) : kept;
    if (kept.empty() || !reuses_kept) {
      lease.linear(
          range.weight,
          {.input = features.slice_rows(first, rows), .bias = part_of(pass.vector(bias_), range), .output = logits});
    }
    use(lease,
        {logits, range.first_id, pass.batch.labels.slice_rows(first, rows),
         pass.batch.summaries.slice_rows(first, rows)},
        first);
  }
}

}  // namespace partita
