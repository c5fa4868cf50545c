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

FoldLogitsOp rows_of(FoldLogitsOp op, int64_t first, int64_t count) {
  for (Tensor* tensor : {&op.labels, &op.summaries, &op.kept, &op.shifts}) {
    if (!tensor->empty()) *tensor = tensor->slice_rows(first, count);
  }
  return op;
}

}  // namespace

int64_t LmHead::gradient_rows(DType dtype) const {
  constexpr int64_t kBytes = int64_t{512} << 20;
  return std::max<int64_t>(kBytes / size_of(dtype) / widest_range(), 1);
}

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
    for_each_tile(pass, lease, range, features, folding(pass, range, features.rows),
                  [&](const FoldLogitsOp& tile, int64_t first) {
                    pass.kernels.fold_logits(tile);
                    if (batch.token_temperature == batch.temperature) return;
                    pass.kernels.fold_logits({tile.logits, tile.first_id, tile.labels,
                                              batch.tempered_summaries.slice_rows(first, tile.logits.rows),
                                              batch.token_temperature});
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
      const FoldLogitsOp all = folding(pass, *range, features.rows);
      for_each_part(features.rows, gradient_rows(features.dtype), [&](int64_t first, int64_t rows) {
        const FoldLogitsOp part = rows_of(all, first, rows);
        const Tensor own_features = features.slice_rows(first, rows);
        const Tensor gradient = part.kept.empty() ? training.scratch.logits.reshaped(rows, range->count) : part.kept;
        const auto differentiate = [&](const FoldLogitsOp& tile, int64_t further) {
          const int64_t count = tile.labels.rows;
          training.kernels.logit_gradient({tile, vocabulary(), weights.slice_rows(first + further, count),
                                           gradient.slice_rows(further, count), cap_});
        };
        part.kept.empty() ? for_each_tile(pass, lease, *range, own_features, part, differentiate)
                          : differentiate(part, 0);
        lease.linear_backward(range->weight, {gradient, features_gradient.slice_rows(first, rows),
                                              /*accumulate=*/range != ranges_.rbegin()});
        training.add_weight_gradient(range->weight, gradient, own_features, /*is_last=*/first + rows == features.rows);
        if (!bias_gradient.empty()) training.kernels.sum_rows(gradient, part_of(bias_gradient, *range));
      });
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
  op.shifts = scratch.logit_shifts.slice_cols(rows * (&range - ranges_.data()), 0).reshaped(rows, 1);
  const auto first_kept = std::ranges::find_if(
      ranges_, [&](const Range& first) { return rows * (vocabulary() - first.first_id) <= scratch.logits.cols; });
  if (first_kept == ranges_.end() || range.first_id < first_kept->first_id) return op;
  op.kept = scratch.logits.slice_cols(rows * (range.first_id - first_kept->first_id), 0).reshaped(rows, range.count);
  return op;
}

void LmHead::for_each_tile(const Pass& pass, const Lease& lease, const Range& range, const Tensor& features,
                           const FoldLogitsOp& all, const TileUse& use) const {
  if (features.empty()) return;
  for_each_part(features.rows, tile_memory(pass).cols / logit_stride(range.count), [&](int64_t first, int64_t rows) {
    FoldLogitsOp tile = rows_of(all, first, rows);
    tile.logits = logits_in(tile_memory(pass), rows, range.count);
    lease.linear(
        range.weight,
        {.input = features.slice_rows(first, rows), .bias = part_of(pass.vector(bias_), range), .output = tile.logits});
    pass.kernels.cap(tile.logits, cap_);
    use(tile, first);
  });
}

}  // namespace partita
