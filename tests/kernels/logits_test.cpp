#include <cmath>
#include <numeric>

#include "harness.h"

namespace partita {

using Ids = std::vector<int32_t>;

TEST_P(KernelTest, FoldsRangesOfLogitsIntoTheCrossEntropy) {
  Matrix logits = random(19, 3001, 5);
  for (int64_t id = 0; id < logits.cols; ++id) logits(3, id) -= 256;
  logits(4, 2500) = 200;
  Ids labels{0, 1099, 1100, 1100, 3000, -100};
  labels.resize(19, 1104);
  const Tensor all = put(logits, DType::f32);
  const Tensor summaries = poisoned(19, 4, DType::f32);
  for (const auto& [first, count] : {std::pair{0, 1100}, {1100, 5}, {1105, 1896}}) {
    kernels_->fold_logits({all.slice_cols(first, count), first, put(labels), summaries});
  }

  const auto folded = device_->read<LogitSummary>(summaries);
  for (int64_t row = 0; row < logits.rows; ++row) {
    double sum = 0;
    for (int64_t id = 0; id < logits.cols; ++id) sum += std::exp(logits(row, id));
    EXPECT_NEAR(double{folded[row].maximum} + std::log(double{folded[row].sum}), std::log(sum), 2e-5) << row;
    const double total = std::accumulate(&logits(row, 0), &logits(row, 0) + logits.cols, 0.0);
    EXPECT_NEAR(folded[row].total, total, 1e-3 + 1e-6 * std::abs(total)) << row;
    if (labels[row] < 0) continue;
    EXPECT_EQ(folded[row].label_logit, static_cast<float>(logits(row, labels[row]))) << row;
  }
}

}  // namespace partita
