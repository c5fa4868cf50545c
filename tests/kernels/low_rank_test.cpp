// LoRA's terms in a matmul, and what its backward needs of other kernels.
#include <fmt/format.h>

#include <cmath>

#include "tests/kernels/harness.h"
#include "tests/kernels/reference.h"

namespace partita {

// Many rows may take a kernel that adds the terms itself. Few take a join, as in-place decoding does.
TEST_P(KernelTest, AddsLowRankTermsAlikeInAnyBatch) {
  constexpr int64_t kRows = 300;
  constexpr int64_t kDepth = 128;
  struct Case {
    int width, rank, gap;  // `gap` columns between the two terms have none
    bool gated;
  };
  for (const auto& [width, rank, gap, gated] :
       {Case{2064, 16, 0, true}, {1000, 40, 204, false}, {74, 3, 1, true}, {8448, 8, 0, false}}) {
    SCOPED_TRACE(fmt::format("width {}, rank {}", width, rank));
    const Matrix input = random(kRows, kDepth);
    const Matrix weight = random(width, kDepth, 1 / std::sqrt(kDepth));
    const Matrix bias = random(1, width);
    const Matrix reduced = random(kRows, int64_t{2} * rank);
    const Tensor all_reduced = put(reduced, dtype());
    LinearOp op{.input = put(input, dtype()),
                .bias = put(bias, dtype()),
                .output = poisoned(kRows, gated ? width / 2 : width, gated ? dtype() : DType::f32),
                .activation = gated ? Activation::silu : Activation::none,
                .gated = gated,
                .sum_scratch = poisoned(70, round_up(width, 4), DType::f32)};
    Matrix expected(kRows, width);
    for (int64_t row = 0; row < kRows; ++row) {
      for (int64_t col = 0; col < width; ++col) {
        expected(row, col) = bias(0, col);
        for (int64_t i = 0; i < kDepth; ++i) expected(row, col) += input(row, i) * weight(col, i);
      }
    }
    for (const auto& [first, count, scale] : {std::tuple{0, width / 2 - gap, 2.0F}, {width / 2, width / 2, 0.25F}}) {
      const Matrix b = random(count, rank, 0.2);
      const int64_t first_rank = int64_t{op.low_rank.count} * rank;
      op.low_rank.terms.at(op.low_rank.count++) = {all_reduced.slice_cols(first_rank, rank), put(b, dtype()), first,
                                                   scale};
      for (int64_t row = 0; row < kRows; ++row) {
        for (int64_t col = 0; col < count; ++col) {
          for (int64_t i = 0; i < rank; ++i)
            expected(row, first + col) += scale * reduced(row, first_rank + i) * b(col, i);
        }
      }
    }
    const Tensor stored = put(weight, dtype());
    kernels_->linear(stored, op);
    expect_close(op.output, gated ? activated(expected, Activation::silu, true) : expected, op.output.dtype);

    const Tensor parts = poisoned(kRows, op.output.cols, op.output.dtype);
    const Tensor moved = put(input, dtype(), 0, 1);  // unaligned, for another kernel
    int64_t first = 0;
    for (const int64_t rows : {1, 3, 8, 17, 130, 141}) {
      LinearOp part = op;
      part.input = (rows % 2 == 0 ? op.input : moved).slice_rows(first, rows);
      part.output = parts.slice_rows(first, rows);
      part.low_rank = op.low_rank.slice_rows(first, rows);
      kernels_->linear(stored, part);
      first += rows;
    }
    EXPECT_TRUE(get(parts).values == get(op.output).values);
  }
}

TEST_P(KernelTest, AddsAScaledProductToANarrowMatrix) {
  const Matrix left = random(70, 6);
  const Matrix right = random(6, 130);
  const Matrix before = random(left.rows, right.cols);
  Matrix expected = before;
  for (int64_t row = 0; row < left.rows; ++row) {
    for (int64_t col = 0; col < right.cols; ++col) {
      for (int64_t i = 0; i < left.cols; ++i) expected(row, col) += 0.75 * left(row, i) * right(i, col);
    }
  }
  const Tensor output = put(before, dtype(), 2);
  training_->matmul({put(left, dtype(), 2), false, put(right, dtype()), output, /*accumulate=*/true, /*scale=*/0.75});
  expect_close(output, expected, dtype());
}

}  // namespace partita
