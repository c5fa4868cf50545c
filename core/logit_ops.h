#pragma once

#include <optional>

#include "core/tensor.h"

// The operations that turn logits into a loss. T is the model's type.
namespace partita {

// Rows of logits start on sixteen bytes, as the fastest kernels need.
constexpr int64_t logit_stride(int64_t count) { return round_up(count, 4); }
inline Tensor logits_in(const Tensor& memory, int64_t rows, int64_t count) {
  return memory.reshaped(rows, logit_stride(count)).slice_cols(0, count);
}

// Of one row's logits. It is complete once the whole vocabulary is folded in.
struct LogitSummary {
  float maximum;
  float sum;  // of exp(logit - maximum)
  float log_sum;
  float label_logit;
  float total;         // of the logits
  float weighted_sum;  // of exp(logit - maximum) * (logit - maximum)

  // Decoding, scoring and training all use this, so that they agree in every bit.
  constexpr float log_probability(float logit) const { return (logit - maximum) - log_sum; }
};

// What becomes of the logits of one range of the vocabulary. They are folded into each row's summary, which the range
// from id 0 starts afresh.
struct LogitFold {
  static constexpr int kSegment = 256;  // neighbouring logits of a row, counted from the range's first

  static constexpr int64_t segments(int64_t count) { return ceil_div(count, kSegment); }

  LogitFold slice_rows(int64_t first, int64_t count) const {
    LogitFold part = *this;
    for (Tensor* tensor : {&part.labels, &part.summaries, &part.kept, &part.shifts}) {
      if (!tensor->empty()) *tensor = tensor->slice_rows(first, count);
    }
    return part;
  }

  int64_t first_id = 0;
  Tensor labels;          // int32 [rows, 1], or empty
  Tensor summaries;       // fp32, a LogitSummary a row; empty if the logits are only to be kept
  float temperature = 1;  // divides the logits first
  // For backward, or empty. `kept` gets each logit less its segment's shift, which is that segment's largest logit.
  // The likeliest tokens thus lose the least to rounding.
  Tensor kept;    // T [rows, range]
  Tensor shifts;  // fp32 [rows, segments(range)]
};

// Folds cap(features * weight^T + bias), for a weight of [range, k], without holding all the logits at once.
struct LmHeadOp {
  Tensor features;  // T [rows, k]
  Tensor bias;      // T [1, range], or empty
  float cap = 0;    // as in Kernels::cap
  Tensor scratch;   // fp32 [1, any], with room for at least one row of logits
  LogitFold fold;
  std::optional<LogitFold> second_fold;  // at another temperature
};

}  // namespace partita
