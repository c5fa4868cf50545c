#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "tests/kernels/harness.h"
#include "tests/kernels/reference.h"

namespace partita {
namespace {

struct Shape {
  int64_t rows, width, depth, gap;
};

// Either side of each kernel's limits on rows, depth and alignment.
const std::vector<Shape> kShapes{
    {1, 64, 64, 0},    {1, 37, 2048, 8},  {1, 24, 5120, 0},  {2, 19, 264, 0},    {4, 48, 2056, 8}, {5, 16, 8, 0},
    {8, 33, 520, 16},  {9, 40, 96, 0},    {3, 21, 37, 3},    {16, 35, 70, 1},    {17, 64, 128, 0}, {61, 45, 77, 5},
    {270, 264, 72, 8}, {70, 50, 1030, 2}, {530, 7, 24, 0},   {13, 37, 2312, 8},  {16, 16, 264, 0}, {15, 21, 4104, 8},
    {7, 48, 4168, 0},  {2, 8, 16408, 0},  {301, 8, 1064, 0}, {131, 296, 192, 8}, {3, 1201, 64, 3}, {2, 16, 16384, 0}};

std::string describe(const Shape& shape) {
  return fmt::format("{} rows, width {}, depth {}, gap {}", shape.rows, shape.width, shape.depth, shape.gap);
}

Matrix with_bias(Matrix matrix, const Matrix& bias) {
  for (size_t i = 0; i < matrix.values.size(); ++i) matrix.values[i] += bias.values[i % matrix.cols];
  return matrix;
}

Matrix normalized(Matrix input, const Matrix& weight, const Norm& norm) {
  for (int64_t row = 0; row < input.rows; ++row) {
    const double mean =
        std::accumulate(&input(row, 0), &input(row, 0) + input.cols, 0.0) / static_cast<double>(input.cols);
    for (int64_t col = 0; norm.kind == NormKind::layer && col < input.cols; ++col) input(row, col) -= mean;
    double squares = 0;
    for (int64_t col = 0; col < input.cols; ++col) squares += input(row, col) * input(row, col);
    const double factor = norm.scale / std::sqrt(squares / static_cast<double>(input.cols) + norm.epsilon);
    for (int64_t col = 0; col < input.cols; ++col) input(row, col) *= factor * weight(0, col);
  }
  return input;
}

}  // namespace

TEST_P(KernelTest, Multiplies) {
  for (const Shape& shape : kShapes) {
    SCOPED_TRACE(describe(shape));
    const Matrix input = random(shape.rows, shape.depth);
    const Matrix weight = random(shape.width, shape.depth);
    for (const DType output_type : {dtype(), DType::f32}) {
      const Tensor output = poisoned(shape.rows, shape.width, output_type, shape.gap);
      kernels_->linear(put(weight, dtype()), {.input = put(input, dtype(), shape.gap), .output = output});
      expect_close(output, product(input, weight), output_type);
      const Matrix bias = random(1, shape.width, 9);
      kernels_->linear(put(weight, dtype()),
                       {.input = put(input, dtype()), .bias = put(bias, dtype()), .output = output});
      expect_close(output, with_bias(product(input, weight), bias), output_type);
    }
  }
}

TEST_P(KernelTest, AddsAProductToTheResidualInFp32) {
  for (const Shape& shape : kShapes) {
    SCOPED_TRACE(describe(shape));
    const Matrix input = random(shape.rows, shape.depth);
    const Matrix weight = random(shape.width, shape.depth);
    const Matrix residual = random(shape.rows, shape.width, 30);
    const Tensor output = put(residual, DType::f32, shape.gap);
    const Matrix bias = random(1, shape.width, 9);
    kernels_->linear(put(weight, dtype()),
                     {.input = put(input, dtype()), .bias = put(bias, dtype()), .output = output, .accumulate = true});
    Matrix expected = with_bias(product(input, weight), bias);
    for (size_t i = 0; i < expected.values.size(); ++i) expected.values[i] += residual.values[i];
    expect_close(output, expected, DType::f32);
  }
}

TEST_P(KernelTest, NormalizesMultipliesAndActivates) {
  for (const Shape& shape : kShapes) {
    for (const Activation activation : {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
      for (const bool gated : {false, true}) {
        SCOPED_TRACE(fmt::format("{}, activation {}, gated {}", describe(shape), static_cast<int>(activation), gated));
        // As large as T5's residual stream grows, and exact in bf16 once normalized: a gate would magnify rounding.
        Matrix input = random(shape.rows, shape.depth);
        for (double& value : input.values) value = std::copysign(0x1p17, value);
        const Matrix gain = random(1, shape.depth);
        const Matrix weight = random(shape.width * (gated ? 2 : 1), shape.depth, 2 / std::sqrt(shape.depth));
        const Matrix bias = random(1, weight.rows);
        const Norm norm{NormKind::rms, put(gain, dtype()), {}, 1e-6F, 0.5F};
        const Tensor output = poisoned(shape.rows, shape.width, dtype(), shape.gap);
        kernels_->linear(put(weight, dtype()), {.input = put(input, DType::f32, shape.gap),
                                                .norm = norm,
                                                .bias = put(bias, dtype()),
                                                .output = output,
                                                .activation = activation,
                                                .gated = gated,
                                                .norm_scratch = poisoned(shape.rows, shape.depth, dtype()),
                                                .matmul_scratch = poisoned(shape.rows, weight.rows, dtype())});
        expect_close(output,
                     activated(with_bias(product(normalized(input, gain, norm), weight), bias), activation, gated),
                     dtype());
      }
    }
  }
}

TEST_P(KernelTest, NormalizesWithEpsilon) {
  for (const Shape& shape : kShapes) {
    SCOPED_TRACE(describe(shape));
    const Matrix input = random(shape.rows, shape.depth, 0.1);
    const Matrix gain = random(1, shape.depth);
    const Matrix weight = random(shape.width, shape.depth);
    const Norm norm{NormKind::rms, put(gain, dtype()), {}, 0.02F};
    const Tensor normed = poisoned(shape.rows, shape.depth, dtype(), shape.gap);
    kernels_->normalize({put(input, DType::f32), norm, normed});
    expect_close(normed, normalized(input, gain, norm), dtype());

    const Tensor logits = poisoned(shape.rows, shape.width, DType::f32, shape.gap);
    kernels_->linear(put(weight, dtype()), {.input = put(input, DType::f32),
                                            .norm = norm,
                                            .output = logits,
                                            .norm_scratch = poisoned(shape.rows, shape.depth, dtype())});
    expect_close(logits, product(normalized(input, gain, norm), weight), dtype());
  }
}

TEST_P(KernelTest, AppliesALayerNormInPlace) {
  for (const Shape& shape : kShapes) {
    for (const bool affine : {true, false}) {
      SCOPED_TRACE(describe(shape));
      const Matrix input = with_bias(random(shape.rows, shape.depth), Matrix(1, shape.depth, 3));
      const Matrix gain = affine ? random(1, shape.depth) : Matrix(1, shape.depth, 1);
      const Matrix bias = affine ? random(1, shape.depth) : Matrix(1, shape.depth);
      const Norm norm{NormKind::layer, affine ? put(gain, dtype()) : Tensor(), affine ? put(bias, dtype()) : Tensor(),
                      0.1F};
      const NormOp op{put(input, DType::f32), norm, poisoned(shape.rows, shape.depth, dtype(), shape.gap), true,
                      poisoned(shape.rows, shape.depth, DType::f32, affine ? 0 : 1)};
      kernels_->normalize(op);
      expect_close(op.kept_input, input, DType::f32);
      expect_close(op.input, with_bias(normalized(input, gain, norm), bias), DType::f32);
      expect_close(op.output, with_bias(normalized(input, gain, norm), bias), dtype());
    }
  }
}

TEST_P(KernelTest, NormalizesAgainFromAnInputKeptInBf16) {
  for (const Shape& shape : kShapes) {
    SCOPED_TRACE(describe(shape));
    const Matrix input = random(shape.rows, shape.depth);
    const Matrix gain = random(1, shape.depth);
    const Norm norm{NormKind::layer, put(gain, dtype()), {}, 0.1F};
    const Tensor kept = poisoned(shape.rows, shape.depth, DType::bf16, shape.gap);
    const Tensor again = poisoned(shape.rows, shape.depth, dtype());
    kernels_->normalize({put(input, DType::f32), norm, poisoned(shape.rows, shape.depth, dtype()), false, kept});
    kernels_->normalize({kept, norm, again});
    EXPECT_TRUE(get(kept).values == input.values);
    expect_close(again, normalized(input, gain, norm), dtype());
  }
}

TEST_P(KernelTest, ConvertsAndCopies) {
  for (const Shape& shape : kShapes) {
    const Matrix values = random(shape.rows, shape.depth);
    const Tensor converted = poisoned(shape.rows, shape.depth, dtype());
    const Tensor copied = poisoned(shape.rows, shape.depth, dtype(), shape.gap);
    kernels_->normalize({put(values, DType::f32), {}, converted});
    kernels_->copy(converted, copied);
    EXPECT_TRUE(get(copied).values == values.values) << describe(shape);
  }
}

TEST_P(KernelTest, EmbedsOnlyTheIdsOfItsRange) {
  for (const int64_t width : {5, 64, 2056}) {
    const Matrix table = random(10, width);
    const std::vector<int32_t> ids{100, 109, 99, 110, 104, 104, 0};
    Matrix expected = random(std::ssize(ids), width);
    const Tensor output = put(expected, DType::f32);
    kernels_->embed(put(table, dtype()), {put(ids), 100, output});
    for (const int64_t row : {0, 1, 4, 5}) {
      for (int64_t col = 0; col < width; ++col) expected(row, col) = table(ids[row] - 100, col);
    }
    EXPECT_EQ(get(output).values, expected.values);
    kernels_->embed(put(table, dtype()), {put(ids), 100, output, /*scale=*/3, /*accumulate=*/true});
    for (const int64_t row : {0, 1, 4, 5}) {
      for (int64_t col = 0; col < width; ++col) expected(row, col) *= 4;
    }
    EXPECT_EQ(get(output).values, expected.values);
  }
}

// Each product reads the one before, which a kernel that starts early must wait for.
TEST_P(KernelTest, KeepsTheOrderOfAChain) {
  constexpr int64_t kWidth = 512;
  constexpr int kLinks = 64;
  Matrix shift(kWidth, kWidth);
  for (int64_t row = 0; row < kWidth; ++row) shift(row, (row + 1) % kWidth) = 1;
  const Matrix start = random(2, kWidth);
  const Tensor weight = put(shift, dtype());
  const Tensor even = put(start, dtype());
  const Tensor odd = poisoned(2, kWidth, dtype());
  const auto chain = [&] {
    for (int link = 0; link < kLinks; link += 2) {
      kernels_->linear(weight, {.input = even, .output = odd});
      kernels_->linear(weight, {.input = odd, .output = even});
    }
  };
  chain();
  device_->supports_graphs() ? device_->capture(chain)->launch() : chain();

  Matrix expected(2, kWidth);
  for (int64_t row = 0; row < 2; ++row) {
    for (int64_t col = 0; col < kWidth; ++col) expected(row, col) = start(row, (col + kLinks + kLinks) % kWidth);
  }
  EXPECT_EQ(get(even).values, expected.values);
}

}  // namespace partita
