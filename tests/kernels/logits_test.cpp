#include <cmath>
#include <numeric>

#include "tests/kernels/harness.h"
#include "tests/kernels/reference.h"

namespace partita {

using Ids = std::vector<int32_t>;

constexpr int64_t kSummaryWidth = sizeof(LogitSummary) / sizeof(float);

TEST_P(KernelTest, FoldsRangesOfLogitsIntoTheCrossEntropy) {
  Matrix logits = random(19, 3001, 5);
  for (int64_t id = 0; id < logits.cols; ++id) logits(3, id) -= 256;
  logits(4, 2500) = 200;
  Ids labels{0, 1099, 1100, 1100, 3000, -100};
  labels.resize(19, 1104);
  Matrix hot = logits;
  for (double& logit : hot.values) logit *= 4;
  const Tensor all = put(hot, DType::f32);
  const Tensor summaries = poisoned(19, kSummaryWidth, DType::f32);
  for (const auto& [first, count] : {std::pair{0, 1100}, {1100, 5}, {1105, 1896}}) {
    kernels_->fold_logits({all.slice_cols(first, count), first, put(labels), summaries, /*temperature=*/4});
  }

  const auto folded = device_->read<LogitSummary>(summaries);
  for (int64_t row = 0; row < logits.rows; ++row) {
    double sum = 0;
    for (int64_t id = 0; id < logits.cols; ++id) sum += std::exp(logits(row, id));
    EXPECT_NEAR(double{folded[row].maximum} + std::log(double{folded[row].sum}), std::log(sum), 2e-5) << row;
    EXPECT_NEAR(folded[row].log_probability(static_cast<float>(logits(row, 7))), logits(row, 7) - std::log(sum), 2e-5)
        << row;
    double entropy = 0;
    for (int64_t id = 0; id < logits.cols; ++id) {
      entropy -= std::exp(logits(row, id)) / sum * (logits(row, id) - std::log(sum));
    }
    EXPECT_NEAR(folded[row].log_sum - folded[row].weighted_sum / folded[row].sum, entropy, 2e-5) << row;
    const double total = std::accumulate(&logits(row, 0), &logits(row, 0) + logits.cols, 0.0);
    EXPECT_NEAR(folded[row].total, total, 1e-3 + 1e-6 * std::abs(total)) << row;
    if (labels[row] < 0) continue;
    EXPECT_EQ(folded[row].label_logit, static_cast<float>(logits(row, labels[row]))) << row;
  }
}

TEST_P(KernelTest, FindsTheGradientOfWeightedLabelsARangeAtATime) {
  const std::vector<double> scales{4096, -2048, 1024, 0, 3072};
  const Ids labels{0, 1099, 1104, 21103, 21110};
  const Matrix logits = random(std::ssize(labels), 21111, 2);
  const auto vocabulary = static_cast<double>(logits.cols);
  const std::vector<std::pair<int, int>> ranges{{0, 1104}, {1104, 20000}, {21104, 7}};
  for (const auto& [smoothing, gap] : {std::pair{0.0F, 1}, {0.25F, 1}, {0.25F, 0}}) {
    const float temperature = smoothing > 0 ? 0.5F : 1;
    Matrix undivided = logits;
    for (double& logit : undivided.values) logit *= temperature;
    const Tensor all = put(undivided, DType::f32, gap);
    const Tensor gradient = poisoned(logits.rows, logits.cols, dtype(), gap);
    const Tensor shifts = poisoned(logits.cols, logits.rows, DType::f32);
    const Tensor summaries = poisoned(logits.rows, kSummaryWidth, DType::f32);
    const bool keeps_logits = gap == 0;
    const auto folded = [&](int first, int count) {
      FoldLogitsOp op{all.slice_cols(first, count), first, put(labels), summaries, temperature};
      if (keeps_logits) op.kept = gradient.slice_cols(first, count);
      op.shifts = shifts.slice_rows(first, 1).reshaped(logits.rows, 1);
      return op;
    };
    Matrix weights(logits.rows, 2);
    for (int64_t row = 0; row < logits.rows; ++row) {
      weights(row, 0) = scales[row];
      weights(row, 1) = smoothing;
    }
    for (const auto& [first, count] : ranges) kernels_->fold_logits(folded(first, count));
    for (const auto& [first, count] : ranges) {
      training_->logit_gradient(
          {folded(first, count), logits.cols, put(weights, DType::f32), gradient.slice_cols(first, count)});
    }

    const double share = smoothing;
    Matrix expected(logits.rows, logits.cols);
    for (int64_t row = 0; row < logits.rows; ++row) {
      double sum = 0;
      for (int64_t id = 0; id < logits.cols; ++id) sum += std::exp(logits(row, id));
      for (int64_t id = 0; id < logits.cols; ++id) {
        // The terms of the loss that one logit moves.
        expected(row, id) =
            scales[row] * slope_of([&](double step) {
              const double log_sum = std::log(sum + std::exp(logits(row, id)) * std::expm1(step));
              return (1 - share) * (log_sum - (id == labels[row] ? step : 0)) + share * (log_sum - step / vocabulary);
            });
      }
    }
    expect_close(gradient, expected, dtype());
  }
}

TEST_P(KernelTest, GivesLogitsThatAreComputedAgainTheGradientOfKeptOnes) {
  const Tensor logits = put(random(5, 1003, 3), DType::f32, 1);
  const Tensor weights = put(Matrix(5, 2, 0.25), DType::f32);
  const auto gradient_of = [&](bool keeps, float temperature) {
    const Tensor gradient = poisoned(logits.rows, logits.cols, dtype());
    const FoldLogitsOp folded{logits,
                              0,
                              put(Ids{0, 7, 1002, 5, 99}),
                              poisoned(logits.rows, kSummaryWidth, DType::f32),
                              temperature,
                              keeps ? gradient : Tensor(),
                              poisoned(logits.rows, 1, DType::f32)};
    kernels_->fold_logits(folded);
    training_->logit_gradient({folded, logits.cols, weights, gradient, /*cap=*/20});
    return get(gradient).values;
  };
  for (const float temperature : {1.0F, 0.7F})
    EXPECT_TRUE(gradient_of(true, temperature) == gradient_of(false, temperature));
}

}  // namespace partita
