#include "kernels/cpu/rowwise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

// Calls `body(row, values)` with an fp32 copy of each row of `source`.
void for_each_row(const Tensor& source, auto body) {
  // Below this many rows, waking the team costs more than the loop.
  constexpr int64_t kParallelRows = 16;
#pragma omp parallel for if (source.rows >= kParallelRows)
  for (int64_t row = 0; row < source.rows; ++row) {
    static thread_local Scratch scratch;
    body(row, Scratch::copy(source.slice_rows(row, 1), scratch.matrix(1, source.cols)));
  }
}

// A norm whose vectors are in fp32.
class WideNorm {
 public:
  explicit WideNorm(const Norm& norm) : norm_(norm) {
    norm_.weight = weight_.widened(norm.weight);
    norm_.bias = bias_.widened(norm.bias);
  }

  void apply(const Tensor& row) const {
    if (norm_.kind == NormKind::none) return;
    auto* x = row.row<float>();
    const auto count = static_cast<float>(row.cols);
    if (norm_.kind == NormKind::layer) {
      float total = 0;
#pragma omp simd reduction(+ : total)
      for (int64_t i = 0; i < row.cols; ++i) total += x[i];
#pragma omp simd
      for (int64_t i = 0; i < row.cols; ++i) x[i] -= total / count;
    }
    float squares = 0;
    dot_rows(row, row, Tensor::dense(&squares, DType::f32, 1, 1));
    const float factor = norm_.scale / std::sqrt(squares / count + norm_.epsilon);
    const float* weight = norm_.weight.row<float>();
    const float* bias = norm_.bias.row<float>();
#pragma omp simd
    for (int64_t i = 0; i < row.cols; ++i) x[i] *= factor;
#pragma omp simd
    for (int64_t i = 0; i < norm_.weight.cols; ++i) x[i] *= weight[i];
#pragma omp simd
    for (int64_t i = 0; i < norm_.bias.cols; ++i) x[i] += bias[i];
  }

 private:
  Norm norm_;
  Scratch weight_;
  Scratch bias_;
};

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

void normalize(const NormOp& op) {
  const WideNorm norm(op.norm);
  for_each_row(op.input, [&](int64_t row, const Tensor& values) {
    norm.apply(values);
    Scratch::copy(values, op.output.slice_rows(row, 1));
    if (op.updates_input) Scratch::copy(values, op.input.slice_rows(row, 1));
  });
}

void activate(const Tensor& product, Activation activation, bool gated, const Tensor& output) {
  for_each_row(product, [&](int64_t row, const Tensor& wide) {
    auto* values = wide.row<float>();
    activate(values, output.cols, activation);
    if (gated) {
#pragma omp simd
      for (int64_t i = 0; i < output.cols; ++i) values[i] *= values[output.cols + i];
    }
    Scratch::copy(wide.slice_cols(0, output.cols), output.slice_rows(row, 1));
  });
}

void rotate(const RotaryOp& op) {
  const WideNorm query_norm(op.query_norm);
  const WideNorm key_norm(op.key_norm);
  const int64_t pairs = op.frequencies.cols;
  for_each_row(op.vectors, [&](int64_t row, const Tensor& values) {
    std::array<float, Heads::kLargestSize / 2> sines{};
    std::array<float, Heads::kLargestSize / 2> cosines{};
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const float angle = static_cast<float>(*op.positions.row<int32_t>(row)) * op.frequencies.row<float>()[pair];
      sines[pair] = std::sin(angle) * op.factor;
      cosines[pair] = std::cos(angle) * op.factor;
    }
    for (int64_t first = 0; first < values.cols; first += op.heads.size) {
      const Tensor head = values.slice_cols(first, op.heads.size);
      (first < op.heads.width() ? query_norm : key_norm).apply(head);
      for (int64_t pair = 0; pair < pairs; ++pair) {
        float* low = head.row<float>() + (op.interleaved ? 2 * pair : pair);
        float* high = low + (op.interleaved ? 1 : pairs);
        const float x = *low;
        *low = x * cosines[pair] - *high * sines[pair];
        *high = *high * cosines[pair] + x * sines[pair];
      }
    }
    Scratch::copy(values, op.vectors.slice_rows(row, 1));
  });
}

void fold_logits(const FoldLogitsOp& op) {
  for_each_row(op.logits, [&](int64_t row, const Tensor& values) {
    auto* logits = values.row<float>();
    auto& summary = *op.summaries.row<LogitSummary>(row);
    if (op.first_id == 0) summary = {-std::numeric_limits<float>::infinity(), 0, 0};
    const int64_t label = *op.labels.row<int32_t>(row) - op.first_id;
    if (label >= 0 && label < values.cols) summary.label_logit = logits[label];
    const float largest = std::max(summary.maximum, maximum(logits, values.cols));
    summary.sum *= std::exp(summary.maximum - largest);
    summary.sum += exponentiate(logits, values.cols, largest);
    summary.maximum = largest;
  });
}

}  // namespace partita::cpu
