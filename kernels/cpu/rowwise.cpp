#include "kernels/cpu/rowwise.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/rows.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

constexpr float kNoLogit = std::numeric_limits<float>::lowest() / 2;

// It shifts the fp32 `logits` in place.
void keep_logits(const Tensor& logits, const LogitFold& op, int64_t row) {
  for (int64_t first = 0; first < logits.cols; first += LogitFold::kSegment) {
    float* segment = logits.row<float>() + first;
    const int64_t count = std::min<int64_t>(LogitFold::kSegment, logits.cols - first);
    const float shift = std::max(kNoLogit, maximum(segment, count));
    rescale(segment, count, 1, -shift);
    op.shifts.row<float>(row)[first / LogitFold::kSegment] = shift;
  }
  store_row(logits, op.kept, row);
}

}  // namespace

void embed(const Tensor& table, const EmbedOp& op) {
  Scratch scratch;
  for (int64_t row = 0; row < op.output.rows; ++row) {
    const int64_t entry = *op.ids.row<int32_t>(row) - op.first_id;
    if (entry < 0 || entry >= table.rows) continue;
    const float* stored = scratch.widened(table.slice_rows(entry, 1)).row<float>();
    auto* output = op.output.row<float>(row);
    for (int64_t i = 0; i < table.cols; ++i) output[i] = op.scale * stored[i] + (op.accumulate ? output[i] : 0);
  }
}

void gather(const GatherOp& op) {
#pragma omp parallel for if (op.target.rows >= kParallelRows)
  for (int64_t row = 0; row < op.target.rows; ++row) {
    static thread_local Scratch sum_scratch, term_scratch;
    const int64_t first = op.offsets.empty() ? row : *op.offsets.row<int32_t>(row);
    const int64_t end = op.offsets.empty() ? row + 1 : *op.offsets.row<int32_t>(row + 1);
    const Tensor sums = sum_scratch.copy_of_row(op.source, *op.rows.row<int32_t>(first));
    for (int64_t term = first + 1; term < end; ++term) {
      const Tensor values = term_scratch.widened(op.source.slice_rows(*op.rows.row<int32_t>(term), 1));
      add(values.row<float>(), sums.row<float>(), sums.cols);
    }
    store_row(sums, op.target, row);
  }
}

void activate(const ActivateOp& op) {
  const int64_t width = op.activated.cols;
  for_each_row(op.gate_up, [&](int64_t row, const Tensor& wide) {
    auto* values = wide.row<float>();
    activate(values, width, op.activation);
    if (op.gated) multiply_by(values + width, values, width);
    drop_row(op.dropout, row, values, width);
    Scratch::copy(wide.slice_cols(0, width), op.activated.slice_rows(row, 1));
  });
}

void fold_logits(const Tensor& all, const LogitFold& op) {
  for_each_row(all, [&](int64_t row, const Tensor& values) {
    auto* logits = values.row<float>();
    for (int64_t id = 0; op.temperature != 1 && id < values.cols; ++id) logits[id] /= op.temperature;
    static thread_local Scratch scratch;
    if (!op.kept.empty()) keep_logits(scratch.copy_of_row(values, 0), op, row);
    if (op.summaries.empty()) return;
    auto& summary = *op.summaries.row<LogitSummary>(row);
    if (op.first_id == 0) summary = {kNoLogit};
    const int64_t label = op.labels.empty() ? -1 : *op.labels.row<int32_t>(row) - op.first_id;
    if (label >= 0 && label < values.cols) summary.label_logit = logits[label];
    summary.total += sum_of(logits, values.cols);
    const float largest = std::max(summary.maximum, maximum(logits, values.cols));
    rescale(logits, values.cols, 1, -largest);
    auto* powers = scratch.copy_of_row(values, 0).row<float>();
    const float drop = summary.maximum - largest;
    summary.weighted_sum = std::exp(drop) * (summary.weighted_sum + drop * summary.sum);
    summary.sum *= std::exp(drop);
    summary.sum += exponentiate(powers, values.cols, 0);
    summary.weighted_sum += dot(powers, logits, values.cols);
    summary.log_sum = std::log(summary.sum);
    summary.maximum = largest;
  });
}

}  // namespace partita::cpu
