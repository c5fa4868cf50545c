#include "tests/kernels/harness.h"
#include "tests/kernels/reference.h"

namespace partita {

// Three ranks with room for five rows each, of which this rank fills four. The last rank's run is short.
TEST_P(KernelTest, JoinsAProductFromTheRanksColumns) {
  constexpr int64_t kRun = 201;
  const Matrix whole = random(4, 602);
  const Matrix bias = random(1, whole.cols);
  Matrix parts = random(15, 204);
  Matrix biased = whole;
  for (int64_t row = 0; row < whole.rows; ++row) {
    for (int64_t col = 0; col < whole.cols; ++col) {
      parts(col / kRun * 5 + row, col % kRun) = whole(row, col);
      biased(row, col) += bias(0, col);
    }
  }
  const RankParts received{put(parts, DType::f32), 5, kRun};

  const Tensor gated = poisoned(whole.rows, whole.cols / 2, dtype(), 3);
  kernels_->join({received, put(bias, dtype()), gated, Activation::silu, /*gated=*/true});
  expect_close(gated, activated(biased, Activation::silu, true), dtype());

  const Matrix before = random(whole.rows, whole.cols);
  const Tensor sums = put(before, DType::f32, 2);
  kernels_->join({.parts = received, .output = sums, .accumulate = true});
  expect_close(sums, before + whole, DType::f32);
}

TEST_P(KernelTest, PicksEachRowFromTheRankThatHoldsIt) {
  const Matrix parts = random(15, 300);
  const Matrix before = random(5, parts.cols);
  Matrix expected = before;
  // The table has ids 100 to 109, in runs of four.
  for (const auto& [row, rank] : {std::pair{1, 0}, {2, 1}, {3, 2}}) {
    for (int64_t col = 0; col < parts.cols; ++col) expected(row, col) += 2 * parts(rank * 5 + row, col);
  }
  const Tensor output = put(before, DType::f32, 1);
  const Tensor ids = put(std::vector<int32_t>{99, 103, 104, 109, 110});
  kernels_->pick({{put(parts, DType::f32), 5, 4}, 10, {ids, 100, output, 2, /*accumulate=*/true}});
  expect_close(output, expected, DType::f32);
}

}  // namespace partita
