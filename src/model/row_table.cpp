#include "model/row_table.h"

#include <fmt/format.h>

#include <algorithm>

namespace partita {
namespace {

constexpr int64_t kRowMultiple = 64;  // keeps each range's logits aligned
constexpr int64_t kFewestRows = 256;

}  // namespace

RowTable::RowTable(TableBuilder& table, const Piece& whole) {
  const int64_t width = whole.stored_shape.back();
  const int64_t most_rows = std::max(kFewestRows, table.largest_unit() / width / kRowMultiple * kRowMultiple);
  const int64_t rows = round_up(ceil_div(whole.rows, ceil_div(whole.rows, most_rows)), kRowMultiple);
  for (int64_t first = 0; first < whole.rows; first += rows) {
    const int64_t count = std::min(rows, whole.rows - first);
    const UnitId unit = table.add_unit(fmt::format("{}[{}:{}]", whole.name, first, first + count));
    ranges_.push_back({unit, table.add({{whole.name, whole.stored_shape, first, count}}, width, unit), first, count});
  }
}

void RowTable::embed(const Pass& pass, EmbedOp op) const {
  for (const Range& range : ranges_) {
    Lease(pass.parameters, range.unit).embed(range.rows, op);
    op.first_id += range.count;
  }
}

void RowTable::embed_backward(const Pass& pass, EmbedBackwardOp op) const {
  for (const Range& range : ranges_) {
    pass.training->gradients.add_rows(range.rows, op);
    pass.training->gradients.finish(range.unit);
    op.first_id += range.count;
  }
}

void RowTable::project(const Pass& pass, const Tensor& features, const Tensor& bias, const Tensor& logits) const {
  for (const Range& range : ranges_) {
    const Tensor part = logits.slice_cols(range.first_id, range.count);
    Lease(pass.parameters, range.unit)
        .linear(range.rows, {.input = features, .bias = range.part_of(bias), .output = part});
  }
}

void RowTable::summarize(const Pass& pass, const Tensor& features, const Tensor& bias) const {
  for (const Range& range : ranges_) {
    for_each_tile(pass, Turn::forward, range, features, bias,
                  [&](const Lease&, const FoldLogitsOp& tile, int64_t) { pass.kernels.fold_logits(tile); });
  }
}

void RowTable::loss_backward(const Pass& pass, const Tensor& features, const Tensor& bias,
                             const Tensor& features_gradient, const Tensor& bias_gradient) const {
  const Training& training = *pass.training;
  // From the range that was leased last, and may still be gathered.
  for (auto range = ranges_.rbegin(); range != ranges_.rend(); ++range) {
    for_each_tile(pass, Turn::backward, *range, features, bias,
                  [&](const Lease& lease, const FoldLogitsOp& tile, int64_t first) {
                    const int64_t rows = tile.logits.rows;
                    const Tensor& gradient = tile.logits;
                    training.kernels.logit_gradient(
                        {tile, vocabulary(), training.label_smoothing, training.loss_scale, gradient});
                    lease.linear_backward(range->rows, {gradient, features_gradient.slice_rows(first, rows),
                                                        /*accumulate=*/range != ranges_.rbegin()});
                    training.gradients.add_product(range->rows, gradient, features.slice_rows(first, rows));
                    if (!bias_gradient.empty()) training.kernels.sum_rows(gradient, range->part_of(bias_gradient));
                  });
    training.gradients.finish(range->unit);
  }
}

Tensor RowTable::kept_logits(const Pass& pass, const Range& range, int64_t rows) const {
  if (pass.training == nullptr) return {};
  const Tensor& room = pass.training->tape->logits;
  const auto first_kept = std::ranges::find_if(
      ranges_, [&](const Range& first) { return rows * (vocabulary() - first.first_id) <= room.cols; });
  if (first_kept == ranges_.end() || range.first_id < first_kept->first_id) return {};
  return room.slice_cols(rows * (range.first_id - first_kept->first_id), rows * range.count)
      .reshaped(rows, range.count);
}

void RowTable::for_each_tile(const Pass& pass, Turn turn, const Range& range, const Tensor& features,
                             const Tensor& bias,
                             const std::function<void(const Lease&, const FoldLogitsOp&, int64_t)>& use) const {
  const Lease lease(pass.parameters, range.unit);
  if (features.empty()) return;
  const Workspace& workspace = pass.workspace;
  const Tensor kept = kept_logits(pass, range, features.rows);
  const Tensor& room = pass.training != nullptr ? pass.training->tape->logits : workspace->logits;
  const int64_t tile = ceil_div(features.rows, ceil_div(features.rows, room.cols / range.count));
  for (int64_t first = 0; first < features.rows; first += tile) {
    const int64_t rows = std::min(tile, features.rows - first);
    const Tensor logits = kept.empty() ? room.reshaped(rows, range.count) : kept;
    if (kept.empty() || turn == Turn::forward) {
      lease.linear(range.rows,
                   {.input = features.slice_rows(first, rows), .bias = range.part_of(bias), .output = logits});
    }
    use(lease,
        {logits, range.first_id, workspace->labels.slice_rows(first, rows),
         workspace->summaries.slice_rows(first, rows)},
        first);
  }
}

}  // namespace partita
