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
    kernels_->fold_logits(all.slice_cols(first, count), {first, put(labels), summaries, /*temperature=*/4});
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
    const Tensor summaries = poisoned(logits.rows, kSummaryWidth, DType::f32);
    Matrix weights(logits.rows, 2);
    for (int64_t row = 0; row < logits.rows; ++row) {
      weights(row, 0) = scales[row];
      weights(row, 1) = smoothing;
    }
    std::vector<LogitFold> folds;
    for (const auto& [first, count] : ranges) {
      folds.push_back({first, put(labels), summaries, temperature, gradient.slice_cols(first, count),
                       poisoned(logits.rows, LogitFold::segments(count), DType::f32)});
      kernels_->fold_logits(all.slice_cols(first, count), folds.back());
    }
    for (const LogitFold& fold : folds) training_->logit_gradient({fold, logits.cols, put(weights, DType::f32)});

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

// Of so many rows, a GPU folds the logits as it sums them.
TEST_P(KernelTest, GivesTheLmHeadTheBitsOfLogitsThatPassThroughMemory) {
  const int64_t rows = is_on_gpu() ? 1101 : 9;
  const Tensor features = put(random(rows, 128), dtype());
  const std::vector<std::pair<int, int>> ranges{{0, 1792}, {1792, 2120}, {3912, 1501}};
  const Tensor table = put(random(5413, 128, 0.25), dtype());
  const Tensor biases = put(random(1, table.rows, 3), dtype());
  Ids ids(rows);
  for (int64_t row = 0; row < rows; ++row) ids[row] = row == 1 ? -100 : static_cast<int32_t>(5412 - row * 601 % 5413);
  const Tensor labels = put(ids);

  enum class Way { apart, together, only_kept };
  const auto results_of = [&](Way way, bool has_bias, bool keeps, float cap, float temperature) {
    const Tensor summaries = way == Way::only_kept ? Tensor() : poisoned(rows, kSummaryWidth, DType::f32);
    std::vector<std::vector<double>> results;
    for (const auto& [first, count] : ranges) {
      const Tensor weight = table.slice_rows(first, count);
      const Tensor bias = has_bias ? biases.slice_cols(first, count) : Tensor();
      const LogitFold fold{first,
                           labels,
                           summaries,
                           temperature,
                           keeps ? poisoned(rows, count, dtype(), 8) : Tensor(),
                           keeps ? poisoned(rows, LogitFold::segments(count), DType::f32, 1) : Tensor()};
      if (way == Way::apart) {
        const Tensor logits = poisoned(rows, count, DType::f32);
        kernels_->linear(weight, {.input = features, .bias = bias, .output = logits});
        kernels_->cap(logits, cap);
        kernels_->fold_logits(logits, fold);
      } else {
        kernels_->lm_head(weight, {features, bias, cap, poisoned(1, 7 * logit_stride(count), DType::f32), fold});
      }
      if (keeps) results.insert(results.end(), {get(fold.kept).values, get(fold.shifts).values});
    }
    if (way != Way::only_kept) results.push_back(get(summaries).values);
    return results;
  };
  for (const auto& [has_bias, keeps, cap, temperature] :
       {std::tuple{false, true, 0.0F, 1.0F}, {true, true, 0, 1}, {true, false, 0, 1}, {false, true, 5, 0.7F}}) {
    auto expected = results_of(Way::apart, has_bias, keeps, cap, temperature);
    EXPECT_TRUE(results_of(Way::together, has_bias, keeps, cap, temperature) == expected) << has_bias << keeps << cap;
    expected.pop_back();
    EXPECT_TRUE(!keeps || results_of(Way::only_kept, has_bias, keeps, cap, temperature) == expected) << has_bias << cap;
  }
}

}  // namespace partita
