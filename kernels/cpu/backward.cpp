#include "kernels/cpu/backward.h"

#include "kernels/cpu/row_products.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/vector_math.h"
#include "kernels/formulas.h"

namespace partita::cpu {

void dropout(const DropoutOp& op) {
  for_each_row(op.input, [&](int64_t row, const Tensor& values) {
    drop_row(op.dropout, row, values.row<float>(), values.cols);
    if (op.scale != 1) rescale(values.row<float>(), values.cols, op.scale);
    store_row(values, op.output, row, op.accumulate);
  });
}

void sum_rows(const Tensor& input, const Tensor& sums) {
  sum_over_rows(input, input.cols, {sums}, [](int64_t /*row*/, const Tensor& values, const Tensor& partial) {
    store_row(values, partial, 0, /*accumulate=*/true);
  });
}

void activate_backward(const ActivateOp& op) {
  const int64_t width = op.activated.cols;
  for_each_row(op.gate_up, [&](int64_t row, const Tensor& gate_up) {
    static thread_local Scratch gradient_scratch, result_scratch;
    auto* gradient = gradient_scratch.copy_of_row(op.activated, row).row<float>();
    drop_row(op.dropout, row, gradient, width);

    const Tensor result = result_scratch.matrix(1, gate_up.cols);
    auto* values = gate_up.row<float>();
    auto* slopes = result.row<float>();
    activate(values, width, op.activation, slopes);
    multiply_by(gradient, slopes, width);
    if (op.gated) {
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) {
        slopes[i] *= values[width + i];
        slopes[width + i] = gradient[i] * values[i];
        values[i] *= values[width + i];
      }
    }
    drop_row(op.dropout, row, values, width);
    store_row(gate_up.slice_cols(0, width), op.activated, row);
    store_row(result, op.gate_up, row);
  });
}

void embed_backward(const Tensor& table_gradient, const EmbedBackwardOp& op) {
  float scale = op.scale;
  for (int64_t row = 0; row < op.output_gradient.rows; ++row) {
    const int32_t id = *op.ids.row<int32_t>(row);
    const int64_t entry = id - op.first_id;
    if (id == op.padding_id || entry < 0 || entry >= table_gradient.rows) continue;
    combine_rows(Tensor::dense(&scale, DType::f32, 1, 1), op.output_gradient.slice_rows(row, 1),
                 table_gradient.slice_rows(entry, 1), /*accumulate=*/true);
  }
}

void logit_gradient(const LogitGradientOp& op) {
  const LogitFold& folded = op.folded;
  for_each_row(folded.kept, [&](int64_t row, const Tensor& logits) {
    const LogitSummary& summary = *folded.summaries.row<LogitSummary>(row);
    const LogitSlopes slopes(*op.weights.row<LabelWeight>(row), summary, op.vocabulary);
    auto* values = logits.row<float>();
    const auto shift_at = [&](int64_t id) { return folded.shifts.row<float>(row)[id / LogitFold::kSegment]; };
    static thread_local Scratch scratch;
    const Tensor cap_slopes = scratch.matrix(1, op.cap > 0 ? logits.cols : 0);
    for (int64_t i = 0; i < cap_slopes.cols; ++i)
      cap_slopes.row<float>()[i] = slope_of_cap((values[i] + shift_at(i)) * folded.temperature, op.cap);
    for (int64_t first = 0; first < logits.cols; first += LogitFold::kSegment) {
      exponentiate(values + first, std::min<int64_t>(LogitFold::kSegment, logits.cols - first),
                   summary.maximum - shift_at(first));
    }
    rescale(values, logits.cols, slopes.gain, -slopes.everywhere);
    const int64_t label = *folded.labels.row<int32_t>(row) - folded.first_id;
    if (label >= 0 && label < logits.cols) values[label] -= slopes.at_label;
    multiply_by(cap_slopes.row<float>(), values, cap_slopes.cols);
    store_row(logits, folded.kept, row);
  });
}

}  // namespace partita::cpu
