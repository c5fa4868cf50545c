#include "kernels/cpu/norm.h"

#include <cmath>

#include "kernels/cpu/backward.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

float mean_product(const Tensor& row, const float* other) {
  return dot(row.row<float>(), other, row.cols) / static_cast<float>(row.cols);
}

void subtract_mean(float* values, int64_t count) {
  rescale(values, count, 1, -sum_of(values, count) / static_cast<float>(count));
}

}  // namespace

WideNorm::WideNorm(const Norm& norm) : norm_(norm) {
  norm_.weight = norm.offset == 0 ? weight_.widened(norm.weight) : weight_.copy_of_row(norm.weight, 0);
  if (norm.offset != 0) rescale(norm_.weight.row<float>(), norm_.weight.cols, 1, norm.offset);
  norm_.bias = bias_.widened(norm.bias);
}

float WideNorm::center(const Tensor& row) const {
  if (norm_.kind == NormKind::layer) subtract_mean(row.row<float>(), row.cols);
  return std::sqrt(mean_product(row, row.row<float>()) + norm_.epsilon);
}

void WideNorm::scale_only(float* values, int64_t count) const {
  if (norm_.scale != 1) rescale(values, count, norm_.scale);
}

void WideNorm::apply(const Tensor& row) const {
  auto* x = row.row<float>();
  if (norm_.kind == NormKind::none) return scale_only(x, row.cols);
  rescale(x, row.cols, norm_.scale / center(row));
  multiply_by(norm_.weight.row<float>(), x, norm_.weight.cols);
  add(norm_.bias.row<float>(), x, norm_.bias.cols);
}

void WideNorm::backward(const Tensor& input, float* gradient, float* weight_gradient) const {
  if (norm_.kind == NormKind::none) return scale_only(gradient, input.cols);
  auto* x = input.row<float>();
  const float inverse = 1 / center(input);
  const float scale = norm_.scale;
#pragma omp simd
  for (int64_t i = 0; i < input.cols; ++i) {
    x[i] *= inverse;
    weight_gradient[i] += scale * gradient[i] * x[i];
  }
  multiply_by(norm_.weight.row<float>(), gradient, norm_.weight.cols);
  const float along = mean_product(input, gradient);
  if (norm_.kind == NormKind::layer) subtract_mean(gradient, input.cols);
#pragma omp simd
  for (int64_t i = 0; i < input.cols; ++i) gradient[i] = scale * inverse * (gradient[i] - along * x[i]);
}

void normalize(const NormOp& op) {
  const WideNorm norm(op.norm);
  for_each_row(op.input, [&](int64_t row, const Tensor& values) {
    if (!op.kept_input.empty()) store_row(values, op.kept_input, row);
    norm.apply(values);
    store_row(values, op.output, row, op.accumulate);
    if (op.updates_input) store_row(values, op.input, row);
  });
}

void normalize_backward(const NormBackwardOp& op) {
  const WideNorm norm(op.norm);
  sum_over_rows(op.output_gradient, op.input.cols, {op.weight_gradient, op.bias_gradient},
                [&](int64_t row, const Tensor& gradient, const Tensor& sums) {
                  static thread_local Scratch input;
                  add(gradient.row<float>(), sums.row<float>(1), op.bias_gradient.cols);
                  norm.backward(input.copy_of_row(op.input, row), gradient.row<float>(), sums.row<float>(0));
                  store_row(gradient, op.input_gradient, row, op.accumulate);
                });
  if (!op.narrow_gradient.empty()) dropout({op.input_gradient, op.dropout, op.narrow_gradient});
}

}  // namespace partita::cpu
