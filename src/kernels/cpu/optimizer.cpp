#include "kernels/cpu/optimizer.h"

#include <algorithm>

#include "core/master_weight.h"
#include "kernels/formulas.h"

namespace partita::cpu {
namespace {

// The least that is worth a thread.
constexpr int64_t kRun = 4096;

void step_run(const AdamOp& op, int64_t first, int64_t count, float* masters) {
  const AdamRule rule(op);
  const float* gradient = op.gradient.row<float>() + first;
  float* first_moment = op.first_moment.row<float>() + first;
  float* second_moment = op.second_moment.row<float>() + first;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) rule.step(gradient[i], masters[i], first_moment[i], second_moment[i]);
}

void step_bf16_run(const AdamOp& op, int64_t first, int64_t count) {
  uint16_t* weights = op.weights.row<uint16_t>() + first;
  int16_t* differences = op.master_parts.row<int16_t>() + first;
  float masters[kRun];
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) masters[i] = master_of(weights[i], differences[i]);
  step_run(op, first, count, masters);
  convert(masters, DType::f32, weights, DType::bf16, count);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) differences[i] = difference_of(masters[i], weights[i]);
}

}  // namespace

void add_squares(const Tensor& input, float scale, const Tensor& partial_sums) {
  const int64_t count = input.rows * input.cols;
  const int64_t length = std::max(kRun, ceil_div(count, partial_sums.cols));
  const float* values = input.row<float>();
#pragma omp parallel for if (count > length)
  for (int64_t first = 0; first < count; first += length) {
    const int64_t end = std::min(count, first + length);
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = first; i < end; ++i) sum += double{values[i]} * values[i];
    partial_sums.row<float>()[first / length] += static_cast<float>(sum * scale * scale);
  }
}

void adam(const AdamOp& op) {
  const int64_t total = op.weights.rows * op.weights.cols;
#pragma omp parallel for if (total > kRun)
  for (int64_t first = 0; first < total; first += kRun) {
    const int64_t count = std::min(kRun, total - first);
    if (op.weights.dtype == DType::f32) {
      step_run(op, first, count, op.weights.row<float>() + first);
    } else if (op.weights.dtype == DType::bf16) {
      step_bf16_run(op, first, count);
    } else {
      float* masters = op.master_parts.row<float>() + first;
      step_run(op, first, count, masters);
      convert(masters, DType::f32, op.weights.row<uint16_t>() + first, DType::f16, count);
    }
  }
}

}  // namespace partita::cpu
