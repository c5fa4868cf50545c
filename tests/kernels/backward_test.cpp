#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/harness.h"
#include "tests/kernels/reference.h"

namespace partita {
namespace {

struct Shape {
  int64_t rows, cols, gap, offset;
};

// Either side of each kernel's limits on rows, columns and alignment.
const std::vector<Shape> kShapes{{1, 64, 0, 0},   {5, 37, 3, 0},   {70, 77, 0, 1},  {3, 2056, 8, 0},
                                 {2, 4099, 5, 0}, {2, 8200, 0, 0}, {4200, 12, 4, 0}};

std::string describe(const Shape& shape) { return fmt::format("{} rows, {} columns", shape.rows, shape.cols); }

Matrix activation_gradient(const Matrix& input, const ActivateOp& op, const Matrix& output_gradient) {
  Matrix gradient(input.rows, input.cols);
  const int64_t width = output_gradient.cols;
  for (int64_t row = 0; row < input.rows; ++row) {
    for (int64_t col = 0; col < width; ++col) {
      const double x = input(row, col);
      // torch gives ReLU no slope at zero.
      const bool at_kink = op.activation == Activation::relu && x == 0;
      const double slope = at_kink ? 0 : slope_of([&](double step) { return activated(op.activation, x + step); });
      gradient(row, col) = output_gradient(row, col) * slope * (op.gated ? input(row, width + col) : 1);
      if (op.gated) gradient(row, width + col) = output_gradient(row, col) * activated(op.activation, x);
    }
  }
  return gradient;
}

}  // namespace

TEST_P(KernelTest, DropsConvertsAndAdds) {
  for (const Shape& shape : kShapes) {
    for (const float rate : {0.0F, 0.3F}) {
      SCOPED_TRACE(describe(shape));
      const Matrix values = random(shape.rows, shape.cols);
      const Dropout dropout = dropout_for(shape.rows, rate);
      const Matrix expected = dropped(values, dropout, *device_);
      const Tensor narrow = poisoned(shape.rows, shape.cols, dtype(), shape.gap);
      training_->dropout({put(values, DType::f32, 0, shape.offset), dropout, narrow});
      expect_close(narrow, expected, dtype());

      const Matrix residual = random(shape.rows, shape.cols);
      const Tensor input = put(values, dtype(), shape.gap, shape.offset);
      const Tensor sum = put(residual, DType::f32, shape.gap);
      training_->dropout({input, dropout, sum, /*accumulate=*/true});
      expect_close(sum, residual + expected, DType::f32);
      training_->dropout({input, dropout, input});
      expect_close(input, expected, dtype());
    }
  }
}

TEST_P(KernelTest, DropsItsShareAndKeepsTheMean) {
  const Tensor ones = put(Matrix(400, 250, 1), dtype());
  training_->dropout({ones, dropout_for(ones.rows, 0.2F), ones});
  const Matrix result = get(ones);
  const auto zeros = std::ranges::count(result.values, 0);
  EXPECT_NEAR(zeros, 20000, 500);  // four standard deviations
  EXPECT_EQ(std::ranges::count(result.values, 1.25), 100000 - zeros);
}

TEST_P(KernelTest, GathersRowsAndTheirSums) {
  const std::vector<int32_t> rows{4, 0, 4, 2, 1, 3};
  for (const int64_t width : {13, 2056}) {
    const Matrix source = random(5, width);
    Matrix copies(6, width);
    Matrix sums(3, width);
    for (int64_t i = 0; i < 6 * width; ++i) {
      copies.values[i] = source(rows[i / width], i % width);
      sums(std::array{0, 1, 1, 1, 1, 2}[i / width], i % width) += copies.values[i];
    }
    const Tensor target = poisoned(6, width, dtype(), 8);
    kernels_->gather({put(source, dtype(), 16), put(rows), {}, target});
    EXPECT_TRUE(get(target).values == copies.values);
    kernels_->gather({put(source, dtype()), put(rows), put({0, 1, 5, 6}), target.slice_rows(0, 3)});
    expect_close(target.slice_rows(0, 3), sums, dtype());
  }
}

TEST_P(KernelTest, ClearsAndSumsRows) {
  for (const Shape& shape : kShapes) {
    SCOPED_TRACE(describe(shape));
    const Matrix values = random(shape.rows, shape.cols);
    const Tensor sums = put(random(1, shape.cols), DType::f32, 1, shape.offset);
    training_->clear(sums.reshaped(1, shape.cols));
    training_->sum_rows(put(values, dtype(), shape.gap, shape.offset), sums);
    training_->sum_rows(put(values, DType::f32), sums);
    expect_close(sums, column_sums(values + values), DType::f32);
  }
}

TEST_P(KernelTest, MultipliesForTheGradientsOfInputsAndWeights) {
  for (const auto& [shape, depth] : std::vector<std::pair<Shape, int64_t>>{{{1, 64, 0, 0}, 64},
                                                                           {{21, 37, 3, 0}, 1},
                                                                           {{61, 45, 0, 1}, 77},
                                                                           {{264, 272, 8, 0}, 40},
                                                                           {{16, 24, 0, 0}, 3001}}) {
    for (const bool transposes : {false, true}) {
      SCOPED_TRACE(fmt::format("{}, transposed {}", describe(shape), transposes));
      const Matrix left = random(shape.rows, depth);
      const Matrix right = random(depth, shape.cols);
      const Matrix expected = product(left, transposed(right));
      MatmulOp op{put(transposes ? transposed(left) : left, dtype(), shape.gap), transposes,
                  put(right, dtype(), shape.gap, shape.offset)};
      for (const DType output_type : {dtype(), DType::f32}) {
        op.output = poisoned(shape.rows, shape.cols, output_type, shape.gap);
        training_->matmul(op);
        expect_close(op.output, expected, output_type);
      }
      const Matrix before = random(shape.rows, shape.cols, 5);
      op.output = put(before, DType::f32, 0, shape.offset);
      op.accumulate = true;
      training_->matmul(op);
      expect_close(op.output, before + expected, DType::f32);
    }
  }
}

// cuBLASLt splits so long a sum among blocks, with kernels that test_sanitizer.py keeps from racecheck.
TEST_P(KernelTest, GivesALongSumTheSameBitsEveryTime) {
  const Matrix left = random(16, 3001);
  const Matrix right = random(3001, 24);
  MatmulOp op{put(transposed(left), dtype()), /*transposes_left=*/true, put(right, dtype())};
  for (const DType output_type : {dtype(), DType::f32}) {
    op.output = poisoned(left.rows, right.cols, output_type);
    training_->matmul(op);
    expect_close(op.output, product(left, transposed(right)), output_type);
    const Matrix first = get(op.output);
    for (int turn = 0; turn < 200; ++turn) {
      training_->clear(op.output);
      training_->matmul(op);
      ASSERT_EQ(get(op.output).values, first.values) << turn;
    }
  }
}

TEST_P(KernelTest, ActivatesForwardAndBackward) {
  for (const Shape& shape : {Shape{5, 37, 3, 0}, Shape{20, 36, 0, 0}, Shape{18, 64, 0, 1}, Shape{3, 2056, 8, 0}}) {
    for (const Activation activation :
         {Activation::none, Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
      for (const bool gated : {false, true}) {
        SCOPED_TRACE(fmt::format("{}, activation {}, gated {}", describe(shape), static_cast<int>(activation), gated));
        Matrix input = random(shape.rows, shape.cols * (gated ? 2 : 1), 2);
        std::ranges::copy(std::vector{0, -512, 512}, input.values.begin());
        ActivateOp op{put(input, dtype(), shape.gap, shape.offset), activation, gated,
                      dropout_for(shape.rows, shape.rows == 20 ? 0 : 0.25F),
                      poisoned(shape.rows, shape.cols, dtype(), shape.gap)};
        kernels_->activate(op);
        expect_close(op.activated, dropped(activated(input, activation, gated), op.dropout, *device_), dtype());

        const Matrix forward = get(op.activated);
        const Matrix gradient = random(shape.rows, shape.cols);
        op.activated = put(gradient, dtype(), shape.gap);
        training_->activate_backward(op);
        EXPECT_TRUE(get(op.activated).values == forward.values);
        expect_close(op.gate_up, activation_gradient(input, op, dropped(gradient, op.dropout, *device_)), dtype());
      }
    }
  }
}

// The larger shape has more tiles than a GPU has multiprocessors, and tiles that are cut at both edges.
TEST_P(KernelTest, GoesOnFromAMatmulThroughAnActivation) {
  for (const auto& [rows, width] : {std::pair{7, 37}, is_on_gpu() ? std::pair{2100, 2112} : std::pair{40, 64}}) {
    for (const auto& [activation, gated, rate] : {std::tuple{Activation::silu, true, 0.0F},
                                                  {Activation::gelu_tanh, true, 0.25F},
                                                  {Activation::gelu, false, 0.0F}}) {
      SCOPED_TRACE(fmt::format("{} rows, activation {}", rows, static_cast<int>(activation)));
      const Matrix left = random(rows, 64, 0.125);
      const Matrix right = random(64, width);
      const Matrix input = random(rows, gated ? 2 * width : width, 2);
      const bool accumulate = activation != Activation::silu;
      // As an adapter's share is. The product is rounded before they are added, which would show if they cancelled.
      const Matrix before = accumulate ? random(rows, width, 0.125) : Matrix(rows, width);
      const ActivateOp op{put(input, dtype()), activation, gated, dropout_for(rows, rate), put(before, dtype())};
      training_->matmul({.left = put(left, dtype()),
                         .right = put(right, dtype()),
                         .output = op.activated,
                         .accumulate = accumulate,
                         .activation = op});
      const Matrix gradient = before + product(left, transposed(right));
      expect_close(op.activated, dropped(activated(input, activation, gated), op.dropout, *device_), dtype());
      expect_close(op.gate_up, activation_gradient(input, op, dropped(gradient, op.dropout, *device_)), dtype());
    }
  }
}

TEST_P(KernelTest, SquaresAWeightsGradientAsItSumsIt) {
  for (const auto& [rows, cols] : {std::pair{7, 37}, is_on_gpu() ? std::pair{2112, 2112} : std::pair{64, 128}}) {
    for (const bool accumulate : {false, true}) {
      const Matrix left = random(75, rows);
      const Matrix right = random(75, cols);
      const Matrix before = random(rows, cols);
      const MatmulOp op{.left = put(left, dtype()),
                        .transposes_left = true,
                        .right = put(right, dtype()),
                        .output = put(before, DType::f32),
                        .accumulate = accumulate,
                        .squares = {put(Matrix(1, TrainingKernels::kPartialSums, 1), DType::f32), 0.5F}};
      training_->matmul(op);
      const Matrix expected = (accumulate ? before : Matrix(rows, cols)) + product(transposed(left), transposed(right));
      expect_close(op.output, expected, DType::f32);
      const std::vector<double> sums = get(op.squares.partial_sums).values;
      const double squares =
          std::inner_product(expected.values.begin(), expected.values.end(), expected.values.begin(), 0.0) / 4;
      EXPECT_NEAR(std::accumulate(sums.begin(), sums.end(), 0.0), squares + TrainingKernels::kPartialSums,
                  1e-5 * squares);
    }
  }
}

TEST_P(KernelTest, FindsTheGradientsOfEachNorm) {
  struct Case {
    NormKind kind;
    bool has_weight, has_bias, in_place;
  };
  for (const Shape& shape : kShapes) {
    for (const Case& test : {Case{NormKind::rms, true, false, false}, Case{NormKind::rms, true, false, true},
                             Case{NormKind::layer, true, true, false}, Case{NormKind::layer, false, false, true},
                             Case{NormKind::none, false, false, false}}) {
      SCOPED_TRACE(
          fmt::format("{}, kind {}, in place {}", describe(shape), static_cast<int>(test.kind), test.in_place));
      const DType kept = dtype() == DType::bf16 && test.has_weight ? DType::bf16 : DType::f32;
      Matrix input = get(put(random(shape.rows, shape.cols) + Matrix(shape.rows, shape.cols, 2), kept));
      const Matrix weight = test.has_weight ? random(1, shape.cols) : Matrix(1, shape.cols, 1);
      const Matrix before = test.in_place ? Matrix(shape.rows, shape.cols) : random(shape.rows, shape.cols);
      Matrix gradient = random(shape.rows, shape.cols);
      Matrix weight_gradient = random(1, shape.cols);
      const Matrix bias_before = random(1, shape.cols);
      const auto vector = [&](bool exists, const Matrix& values, DType type) {
        return exists ? put(values, type, 1, 1) : Tensor();
      };
      NormBackwardOp op{.input = put(input, kept, shape.gap, shape.offset),
                        .norm = {test.kind, vector(test.has_weight, weight, dtype()),
                                 vector(test.has_bias, bias_before, dtype()), 0.25F, 0.5F},
                        .output_gradient = put(gradient, test.in_place ? DType::f32 : dtype(), shape.gap),
                        .accumulate = !test.in_place,
                        .weight_gradient = vector(test.has_weight, weight_gradient, DType::f32),
                        .bias_gradient = vector(test.has_bias, bias_before, DType::f32)};
      op.input_gradient = test.in_place ? op.output_gradient : put(before, DType::f32, shape.gap);
      op.narrow_gradient = poisoned(shape.rows, shape.cols, dtype(), shape.gap);
      op.dropout = dropout_for(shape.rows, test.has_bias ? 0.25F : 0);
      training_->normalize_backward(op);

      if (test.has_bias) expect_close(op.bias_gradient, bias_before + column_sums(gradient), DType::f32);
      for (int64_t row = 0; test.kind != NormKind::none && row < shape.rows; ++row) {
        norm_backward(op.norm, &input(row, 0), weight, &gradient(row, 0), weight_gradient.values.data());
      }
      if (test.kind == NormKind::none) {
        for (double& value : gradient.values) value *= op.norm.scale;
      }
      expect_close(op.input_gradient, before + gradient, DType::f32);
      expect_close(op.narrow_gradient, dropped(before + gradient, op.dropout, *device_), dtype());
      if (test.has_weight) expect_close(op.weight_gradient, weight_gradient, DType::f32);
    }
  }
}

TEST_P(KernelTest, AddsTheGradientsOfRepeatedIdsInItsRange) {
  for (const Shape& shape : {Shape{1, 5, 0, 0}, Shape{70, 77, 0, 1}, Shape{40, 2056, 8, 0}, Shape{8300, 8, 0, 0}}) {
    SCOPED_TRACE(describe(shape));
    // The table has ids 100 to 119. Id 119 comes last alone, and 118 never.
    std::vector<int32_t> ids(shape.rows, 119);
    for (int row = 0; row + 1 < shape.rows; ++row) ids[row] = row % 5 == 0 ? 120 : 98 + row * row / 3 % 20;
    const Matrix gradient = random(shape.rows, shape.cols);
    Matrix expected = random(20, shape.cols);
    const EmbedBackwardOp op{put(ids), 100, put(gradient, DType::f32, shape.gap), /*scale=*/3, /*padding_id=*/101};
    const Tensor table = put(expected, DType::f32, shape.gap, shape.offset);
    const Tensor again = put(expected, DType::f32, shape.gap, shape.offset);
    training_->embed_backward(table, op);
    training_->embed_backward(again, op);

    for (int64_t row = 0; row < shape.rows; ++row) {
      if (ids[row] < 100 || ids[row] == 101 || ids[row] == 120) continue;
      for (int64_t col = 0; col < shape.cols; ++col) expected(ids[row] - 100, col) += 3 * gradient(row, col);
    }
    expect_close(table, expected, DType::f32);
    EXPECT_TRUE(get(table).values == get(again).values);
  }
}

}  // namespace partita
