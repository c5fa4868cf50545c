#include <cmath>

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
  const Tensor summaries = poisoned(19, 3, DType::f32);
  for (const auto& [first, count] : {std::pair{0, 1100}, {1100, 5}, {1105, 1896}}) {
    kernels_->fold_logits({all.slice_cols(first, count), first, put(labels), summaries});
  }

  const auto folded = device_->read<LogitSummary>(summaries);
  for (int64_t row = 0; row < logits.rows; ++row) {
    double sum = 0;
    for (int64_t id = 0; id < logits.cols; ++id) sum += std::exp(logits(row, id));
    EXPECT_NEAR(double{folded[row].maximum} + std::log(double{folded[row].sum}), std::log(sum), 2e-5) << row;
    if (labels[row] < 0) continue;
    EXPECT_EQ(folded[row].label_logit, static_cast<float>(logits(row, labels[row]))) << row;
  }
}

TEST_P(KernelTest, PicksTheLikeliestTokenAndStopsRows) {
  for (const int32_t vocabulary : {13, 32128, 9001}) {
    const int32_t last = vocabulary - 1;
    Matrix logits = random(8, vocabulary);
    logits(0, last) = 9;
    logits(1, 5) = logits(1, 6) = logits(1, last) = 9;  // a tie
    logits(2, 2) = 9;                                   // an end token, too early
    logits(2, 7) = 8;
    logits(3, 2) = 9;  // the same, just late enough
    logits(4, 4) = 9;  // the last place
    logits(5, 1) = 9;  // an end token in the last place
    logits(6, 9) = 9;  // a row that has stopped
    logits(7, last) = std::nan("");
    const GreedyOp op{.logits = put(logits, DType::f32),
                      .end_tokens = put({1, 2}),
                      .min_new_tokens = 2,
                      .states = put({0, 0, 0, 0, 0, 0, 1, 0}),
                      .inputs = put(Ids(8, 3)),
                      .lengths = put({1, 3, 2, 3, 4, 4, 2, 1}),
                      .history = put(Ids(32, -1), 4)};
    kernels_->pick_greedy(op);

    using enum RowState;
    EXPECT_EQ(device_->read<RowState>(op.states),
              (std::vector{running, running, running, ended, full, ended, ended, not_finite}));
    EXPECT_EQ(device_->read<int32_t>(op.inputs), (Ids{last, 5, 7, 3, 3, 3, 3, 3}));
    EXPECT_EQ(device_->read<int32_t>(op.lengths), (Ids{2, 4, 3, 3, 4, 4, 2, 1}));
    const std::vector<Ids> histories{{last, -1, -1, -1}, {-1, -1, 5, -1}, {-1, 7, -1, -1}, {-1, -1, 2, -1},
                                     {-1, -1, -1, 4},    {-1, -1, -1, 1}, {-1, -1, -1, -1}};
    for (int64_t row = 0; row < 7; ++row) {
      EXPECT_EQ(device_->read<int32_t>(op.history.slice_rows(row, 1)), histories[row]) << row;
    }
  }
}

}  // namespace partita
