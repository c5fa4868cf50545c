// LoRA's terms in a matmul, and what its backward needs of other kernels.
#include <fmt/format.h>

#include <cmath>

#include "tests/kernels/harness.h"
#include "tests/kernels/reference.h"

namespace partita {
namespace {

Matrix scaled_product(const Matrix& left, const Matrix& right, double scale = 1) {
  Matrix result = product(left, transposed(right));
  for (double& value : result.values) value *= scale;
  return result;
}

}  // namespace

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

// A rate of a half doubles what it keeps, which rounds nothing.
TEST_P(KernelTest, FindsLowRankProductsInOneReading) {
  for (const auto& [rows, width, rank, rate, is_transposed] : {std::tuple{700, 1032, 16, 0.0F, false},
                                                               {530, 776, 24, 0.5F, true},
                                                               {600, 520, 56, 0.5F, false},
                                                               {333, 512, 8, 0.5F, true},
                                                               {9, 71, 6, 0.5F, true}}) {
    SCOPED_TRACE(fmt::format("rank {}", rank));
    const Matrix wide = random(rows, width);
    const Matrix factor = random(width, rank, 0.1);
    const Matrix narrow = random(rows, rank);
    const Matrix before = random(width, rank);
    const auto stored = [flips = is_transposed](const Matrix& matrix) { return flips ? transposed(matrix) : matrix; };
    LowRankProductsOp op{put(wide, dtype(), 8),   dropout_for(rows, rate),         0.75,
                         is_transposed,           put(stored(factor), dtype()),    poisoned(rows, rank, dtype(), 8),
                         put(narrow, dtype(), 8), put(stored(before), DType::f32),
                         /*accumulate=*/true,     poisoned(rows, width, dtype())};
    training_->low_rank_products(op);
    const Matrix masked = dropped(wide, op.dropout, *device_);
    const Matrix sums = scaled_product(transposed(masked), narrow, op.scale);
    expect_close(op.reduced, scaled_product(masked, factor, op.scale), dtype());
    expect_close(op.sums, stored(before + sums), DType::f32);

    op.factor = op.reduced = {};
    op.accumulate = false;
    training_->low_rank_products(op);
    expect_close(op.sums, stored(sums), DType::f32);
  }
}

TEST_P(KernelTest, SpreadsLowRankGradientsThroughTheirMasks) {
  for (const auto& [rows, width, rank, rate, type] : {std::tuple{530, 200, 16, 0.5F, dtype()},
                                                      {37, 136, 40, 0.5F, DType::f32},
                                                      {70, 130, 6, 0.5F, dtype()},
                                                      {70, 136, 8, 0.0F, dtype()}}) {
    SCOPED_TRACE(fmt::format("rank {}", rank));
    Matrix expected = random(rows, width);
    SpreadOp op{.output = put(expected, type, 8), .accumulate = true, .scratch = poisoned(rows, width, dtype())};
    for (; op.count < (rate > 0 ? 2 : 1); ++op.count) {
      const Matrix narrow = random(rows, rank);
      const Matrix factor = random(rank, width, 0.1);
      Dropout dropout = dropout_for(rows, rate);
      dropout.site += op.count;
      op.terms.at(op.count) = {put(narrow, dtype(), 8), put(factor, dtype()), dropout};
      expected = expected + dropped(scaled_product(narrow, factor), dropout, *device_);
    }
    training_->spread(op);
    expect_close(op.output, expected, dtype());
  }
}

}  // namespace partita
