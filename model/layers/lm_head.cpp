#include "model/layers/lm_head.h"

#include <algorithm>

namespace partita {
namespace {

// Of a bias or its gradient, which may be empty.
Tensor part_of(const Tensor& vector, const Embedding::Range& range) {
  return vector.empty() ? vector : vector.slice_cols(range.first_id, range.count);
}

}  // namespace

int64_t LmHead::gradient_rows(DType dtype) const {
  constexpr int64_t kBytes = int64_t{512} << 20;
  return std::max<int64_t>(kBytes / size_of(dtype) / widest_range(), 1);
}

// Each range may end in a short segment.
int64_t LmHead::shifts_for(int64_t logits, int64_t rows) const {
  return LogitFold::segments(logits) + rows * std::ssize(ranges());
}

void LmHead::compute_logits(const Pass& pass, const Tensor& features, const Tensor& logits) const {
  const Tensor bias = pass.vector(bias_);
  table_.for_each_run(pass, [&](const Lease& lease, Matrices weight, int64_t first_id, int64_t count) {
    lease.linear(weight, {.input = features,
                          .bias = bias.empty() ? bias : bias.slice_cols(first_id, count),
                          .output = logits.slice_cols(first_id, count)});
  });
  pass.kernels.cap(logits, cap_);
}

void LmHead::summarize(Kernels& kernels, const Tensor& logits, float temperature, const Tensor& summaries) const {
  for (const Range& range : ranges()) {
    kernels.fold_logits(logits.slice_cols(range.first_id, range.count),
                        {.first_id = range.first_id, .summaries = summaries, .temperature = temperature});
  }
}

void LmHead::score(const Pass& pass, const Tensor& features) const {
  const Batch& batch = pass.batch;
  for (const Range& range : ranges()) {
    LmHeadOp op = operation(pass, range, features, folding(pass, range, features.rows));
    if (batch.token_temperature != batch.temperature) {
      op.second_fold = {range.first_id, op.fold.labels, batch.tempered_summaries.slice_rows(0, features.rows),
                        batch.token_temperature};
    }
    Lease(pass.parameters, range.unit).lm_head(range.weight, op);
  }
}

void LmHead::backward(const Pass& pass, const Tensor& features, const Tensor& weights,
                      const Tensor& features_gradient) const {
  const TrainingPass& training = *pass.training;
  const Tensor bias_gradient = pass.vector_gradient(bias_);
  // From the range that was leased last, and may still be gathered. The kept ranges thus come first, and free their
  // memory.
  for (auto range = ranges().rbegin(); range != ranges().rend(); ++range) {
    {
      const Lease lease(pass.parameters, range->unit);
      const LogitFold all = folding(pass, *range, features.rows);
      for_each_part(features.rows, gradient_rows(features.dtype), [&](int64_t first, int64_t rows) {
        LogitFold part = all.slice_rows(first, rows);
        const Tensor own_features = features.slice_rows(first, rows);
        if (part.kept.empty()) {
          part.kept = training.scratch.logits.reshaped(rows, range->count);
          part.shifts = training.scratch.logit_shifts.reshaped(rows, LogitFold::segments(range->count));
          LmHeadOp again = operation(pass, *range, own_features, part);
          again.fold.summaries = {};
          lease.lm_head(range->weight, again);
        }
        training.kernels.logit_gradient({part, vocabulary(), weights.slice_rows(first, rows), cap_});
        const Tensor& gradient = part.kept;
        lease.linear_backward(range->weight, {gradient, features_gradient.slice_rows(first, rows),
                                              /*accumulate=*/range != ranges().rbegin()});
        training.add_weight_gradient(range->weight, gradient, own_features, /*is_last=*/first + rows == features.rows);
        if (!bias_gradient.empty()) training.kernels.sum_rows(gradient, part_of(bias_gradient, *range));
      });
    }
    training.gradients->finish(range->unit);
  }
}

LogitFold LmHead::folding(const Pass& pass, const Range& range, int64_t rows) const {
  LogitFold fold{.first_id = range.first_id,
                 .labels = pass.batch.labels.slice_rows(0, rows),
                 .summaries = pass.batch.summaries.slice_rows(0, rows),
                 .temperature = pass.batch.temperature};
  if (pass.training == nullptr) return fold;
  const BackwardScratch& scratch = pass.training->scratch;
  const auto first_kept = std::ranges::find_if(
      ranges(), [&](const Range& first) { return rows * (vocabulary() - first.first_id) <= scratch.logits.cols; });
  if (first_kept == ranges().end() || range.first_id < first_kept->first_id) return fold;
  const int64_t earlier_ranges = &range - &*first_kept;
  fold.kept = scratch.logits.slice_cols(rows * earlier_ranges * widest_range(), 0).reshaped(rows, range.count);
  fold.shifts = scratch.logit_shifts.slice_cols(rows * earlier_ranges * LogitFold::segments(widest_range()), 0)
                    .reshaped(rows, LogitFold::segments(range.count));
  return fold;
}

LmHeadOp LmHead::operation(const Pass& pass, const Range& range, const Tensor& features, const LogitFold& fold) const {
  return {features, part_of(pass.vector(bias_), range), cap_,
          pass.training != nullptr ? pass.training->scratch.logit_tile : pass.scratch.logits, fold};
}

}  // namespace partita
