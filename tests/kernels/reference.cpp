#include "tests/kernels/reference.h"

#include <cmath>
#include <numbers>

namespace partita {

Matrix operator+(Matrix left, const Matrix& right) {
  for (size_t i = 0; i < left.values.size(); ++i) left.values[i] += right.values[i];
  return left;
}

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix.cols, matrix.rows);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t col = 0; col < matrix.cols; ++col) result(col, row) = matrix(row, col);
  }
  return result;
}

Matrix column_sums(const Matrix& matrix) {
  Matrix sums(1, matrix.cols);
  for (size_t i = 0; i < matrix.values.size(); ++i) sums.values[i % matrix.cols] += matrix.values[i];
  return sums;
}

Matrix product(const Matrix& input, const Matrix& weight) {
  Matrix output(input.rows, weight.rows);
  for (int64_t row = 0; row < input.rows; ++row) {
    for (int64_t col = 0; col < weight.rows; ++col) {
      for (int64_t k = 0; k < input.cols; ++k) output(row, col) += input(row, k) * weight(col, k);
    }
  }
  return output;
}

double activated(Activation activation, double x) {
  switch (activation) {
    case Activation::none:
      return x;
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    default:
      return x / (1 + std::exp(-x));
  }
}

Matrix activated(const Matrix& input, Activation activation, bool gated) {
  Matrix output(input.rows, gated ? input.cols / 2 : input.cols);
  for (int64_t row = 0; row < output.rows; ++row) {
    for (int64_t col = 0; col < output.cols; ++col) {
      output(row, col) = activated(activation, input(row, col)) * (gated ? input(row, output.cols + col) : 1);
    }
  }
  return output;
}

Matrix dropped(Matrix matrix, const Dropout& dropout, Device& device) {
  const auto keys = device.read<int32_t>(dropout.keys);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const DropoutRow mask(dropout, keys[row]);
    for (int64_t col = 0; col < matrix.cols; ++col) matrix(row, col) *= mask.factor(col);
  }
  return matrix;
}

void norm_backward(const Norm& norm, const double* input, const Matrix& weight, double* gradient,
                   double* weight_gradient) {
  const auto count = static_cast<double>(weight.cols);
  double values = 0, squares = 0, slopes = 0, products = 0;
  for (int64_t i = 0; i < weight.cols; ++i) {
    values += input[i];
    squares += input[i] * input[i];
    slopes += gradient[i] * weight(0, i);
    products += gradient[i] * weight(0, i) * input[i];
  }
  const auto mean = [&](double step) { return norm.kind == NormKind::layer ? (values + step) / count : 0; };
  for (int64_t i = 0; i < weight.cols; ++i) {
    const auto factor = [&](double step) {
      const double variance = (squares + step * (2 * input[i] + step)) / count - mean(step) * mean(step);
      return norm.scale / std::sqrt(variance + norm.epsilon);
    };
    weight_gradient[i] += gradient[i] * (input[i] - mean(0)) * factor(0);
    // Of the sum of gradient * output, as input i moves by a step.
    gradient[i] = slope_of([&](double step) {
      return (products + step * gradient[i] * weight(0, i) - mean(step) * slopes) * factor(step);
    });
  }
}

}  // namespace partita
