#include "model/layers/lm_head.h"

#include <algorithm>

namespace partita {
namespace {

// Of a bias or its gradient, which may be empty.
Tensor part_of(const Tensor& vector, const Embedding::Range& range) {
  return vector.empty() ? vector : vector.slice_cols(range.first_id, range.count);
}

const Tensor& tile_memory(const Pass& pass) {
  return pass.training != nullptr ? pass.training->scratch.logit_tile : pass.scratch.logits;
}

}  // namespace

void LmHead::compute_logits(const Pass& pass, const Tensor& features, const Tensor& logits) const {
  for (const Range& range : ranges_) {
    const Tensor part = logits.slice_cols(range.first_id, range.count);
    Lease(pass.parameters, range.unit)
        .linear(range.weight, {.input = features, .bias = part_of(pass.vector(bias_), range), .output = part});
  }
  pass.kernels.cap(logits, cap_);
}

void LmHead::summarize(Kernels& kernels, const Tensor& logits, float temperature, const Tensor& summaries) const {
  for (const Range& range : ranges_) {
    kernels.fold_logits({.logits = logits.slice_cols(range.first_id, range.count),
                         .first_id = range.first_id,
                         .summaries = summaries,
                         .temperature = temperature});
  }
}

void LmHead::score(const Pass& pass, const Tensor& features) const {
  const Batch& batch = pass.batch;
  for (const Range& range : ranges_) {
    const Lease lease(pass.parameters, range.unit);
    for_each_tile(pass, lease, range, features, tile_memory(pass).cols, [&](const FoldLogitsOp& tile, int64_t first) {
      pass.kernels.fold_logits(tile);
      if (batch.token_temperature == batch.temperature) return;
      pass.kernels.fold_logits({tile.logits, tile.first_id, tile.labels,
                                batch.tempered_summaries.slice_rows(first, tile.logits.rows), batch.token_temperature});
    });
  }
}

void LmHead::backward(const Pass& pass, const Tensor& features, const Tensor& weights,
                      const Tensor& features_gradient) const {
  const TrainingPass& training = *pass.training;
  const Tensor bias_gradient = pass.vector_gradient(bias_);
  // From the range that was leased last, and may still be gathered. The kept ranges thus come first, and free their
  // memory.
  for (auto range = ranges_.rbegin(); range != ranges_.rend(); ++range) {
    {
      const Lease lease(pass.parameters, range->unit);
      const auto through_tile = [&](const FoldLogitsOp& tile, int64_t first) {
        const int64_t rows = tile.labels.rows;
        const Tensor gradient = tile.kept.empty() ? training.scratch.logits.reshaped(rows, range->count) : tile.kept;
        training.kernels.logit_gradient({tile, vocabulary(), weights.slice_rows(first, rows), gradient, cap_});
        lease.linear_backward(range->weight, {gradient, features_gradient.slice_rows(first, rows),
                                              /*accumulate=*/range != ranges_.rbegin()});
        training.add_weight_gradient(range->weight, gradient, features.slice_rows(first, rows));
        if (!bias_gradient.empty()) training.kernels.sum_rows(gradient, part_of(bias_gradient, *range));
      };
      if (const FoldLogitsOp all = folding(pass, *range, features.rows); !all.kept.empty()) {
        through_tile(all, 0);
      } else {
        for_each_tile(pass, lease, *range, features, std::min(tile_memory(pass).cols, training.scratch.logits.cols),
                      through_tile);
      }
    }
    training.gradients->finish(range->unit);
  }
}

FoldLogitsOp LmHead::folding(const Pass& pass, const Range& range, int64_t rows) const {
  FoldLogitsOp op{.first_id = range.first_id,
                  .labels = pass.batch.labels.slice_rows(0, rows),
                  .summaries = pass.batch.summaries.slice_rows(0, rows),
                  .temperature = pass.batch.temperature};
  if (pass.training == nullptr) return op;
  const BackwardScratch& scratch = pass.training->scratch;
  const auto first_kept = std::ranges::find_if(
      ranges_, [&](const Range& first) { return rows * (vocabulary() - first.first_id) <= scratch.logits.cols; });
  if (first_kept == ranges_.end() || range.first_id < first_kept->first_id) return op;
  op.kept = scratch.logits.slice_cols(rows * (range.first_id - first_kept->first_id), 0).reshaped(rows, range.count);
  op.shifts = scratch.logit_shifts.slice_cols(rows * (&range - ranges_.data()), 0).reshaped(rows, 1);
  return op;
}

void LmHead::for_each_tile(const Pass& pass, const Lease& lease, const Range& range, const Tensor& features,
                           int64_t most_logits, const TileUse& use) const {
  if (features.empty()) return;
  const FoldLogitsOp all = folding(pass, range, features.rows);
  const int64_t tile =
      ceil_div(features.rows, ceil_div(features.rows, std::max<int64_t>(most_logits / logit_stride(range.count), 1)));
  for (int64_t first = 0; first < features.rows; first += tile) {
    const int64_t rows = std::min(tile, features.rows - first);
    const auto part = [&](const Tensor& whole) { return whole.empty() ? whole : whole.slice_rows(first, rows); };
    const Tensor logits = logits_in(tile_memory(pass), rows, range.count);
    lease.linear(range.weight, {.input = part(features), .bias = part_of(pass.vector(bias_), range), .output = logits});
    pass.kernels.cap(logits, cap_);
    use({.logits = logits,
         .first_id = range.first_id,
         .labels = part(all.labels),
         .summaries = part(all.summaries),
         .temperature = all.temperature,
         .kept = part(all.kept),
         .shifts = part(all.shifts)},
        first);
  }
}

}  // namespace partita
