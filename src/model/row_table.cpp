#include "model/row_table.h"

#include <fmt/core.h>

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

void RowTable::project(const Pass& pass, const Tensor& features, const Tensor& bias, const Tensor& logits) const {
  for (const Range& range : ranges_) {
    const Tensor part = logits.slice_cols(range.first_id, range.count);
    Lease(pass.parameters, range.unit)
        .linear(range.rows, {.input = features, .bias = range.part_of(bias), .output = part});
  }
}

void RowTable::summarize(const Pass& pass, const Tensor& features, const Tensor& bias) const {
  const Workspace& workspace = pass.workspace;
  for (const Range& range : ranges_) {
    const Lease lease(pass.parameters, range.unit);
    const int64_t tile = workspace->logits.cols / range.count;
    for (int64_t first = 0; first < features.rows; first += tile) {
      const int64_t rows = std::min(tile, features.rows - first);
      const Tensor logits = workspace->logits.reshaped(rows, range.count);
      lease.linear(range.rows,
                   {.input = features.slice_rows(first, rows), .bias = range.part_of(bias), .output = logits});
      pass.kernels.fold_logits({logits, range.first_id, workspace->labels.slice_rows(first, rows),
                                workspace->summaries.slice_rows(first, rows)});
    }
  }
}

}  // namespace partita
