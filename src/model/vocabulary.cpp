#include "model/vocabulary.h"

#include <fmt/core.h>

#include <algorithm>

namespace partita {
namespace {

constexpr int64_t kRowMultiple = 64;  // keeps each range's logits aligned
constexpr int64_t kFewestRows = 256;

}  // namespace

Vocabulary::Vocabulary(const std::string& name, const ModelSpec& spec, int64_t unit_size, TableBuilder& table) {
  const int64_t most_rows = std::max(kFewestRows, unit_size / spec.hidden / kRowMultiple * kRowMultiple);
  const int64_t rows = round_up(ceil_div(spec.vocabulary, ceil_div(spec.vocabulary, most_rows)), kRowMultiple);
  for (int64_t first = 0; first < spec.vocabulary; first += rows) {
    const int64_t count = std::min(rows, spec.vocabulary - first);
    const UnitId unit = table.add_unit(fmt::format("{}[{}:{}]", name, first, first + count));
    ranges_.push_back({unit, table.add_rows(unit, {name, {spec.vocabulary, spec.hidden}, first, count}), first, count});
  }
}

void Vocabulary::embed(const Pass& pass, const Tensor& ids, const Tensor& output) const {
  for (const Range& range : ranges_)
    Lease(pass.parameters, range.unit).embed(range.rows, {ids, range.first_id, output});
}

void Vocabulary::project(const Pass& pass, const Tensor& residual, const RmsNorm& norm, const Tensor& logits) const {
  for (const Range& range : ranges_) {
    Lease(pass.parameters, range.unit)
        .linear(range.rows, {.input = residual,
                             .norm = norm,
                             .output = logits.slice_cols(range.first_id, range.count),
                             .norm_scratch = pass.workspace->normed});
  }
}

void Vocabulary::summarize(const Pass& pass, const Tensor& residual, const RmsNorm& norm) const {
  const Workspace& workspace = pass.workspace;
  const Tensor normed = workspace->normed.slice_rows(0, residual.rows);
  pass.kernels.normalize(residual, norm, normed);
  for (const Range& range : ranges_) {
    const Lease lease(pass.parameters, range.unit);
    const int64_t tile = workspace->logits.cols / range.count;
    for (int64_t first = 0; first < normed.rows; first += tile) {
      const int64_t rows = std::min(tile, normed.rows - first);
      const Tensor logits = workspace->logits.reshaped(rows, range.count);
      lease.linear(range.rows, {.input = normed.slice_rows(first, rows), .output = logits});
      pass.kernels.fold_logits({logits, range.first_id, workspace->labels.slice_rows(first, rows),
                                workspace->summaries.slice_rows(first, rows)});
    }
  }
}

}  // namespace partita
