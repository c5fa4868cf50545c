#include "kernels/cpu/optimizer.h"

#include <algorithm>

#include "core/master_weight.h"
#include "kernels/formulas.h"

// Highway compiles the plain loops below for each instruction set, and chooses at run time.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/optimizer.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace partita::cpu::HWY_NAMESPACE {

HWY_FLATTEN void StepRun(const AdamOp& op, int64_t first, int64_t count) {
  const AdamRule rule(op);
  const float* gradient = op.gradient.row<float>() + first;
  float* first_moment = op.first_moment.row<float>() + first;
  float* second_moment = op.second_moment.row<float>() + first;
  if (op.weights.dtype == DType::f32) {
    float* weights = op.weights.row<float>() + first;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) rule.step(gradient[i], weights[i], first_moment[i], second_moment[i]);
    return;
  }
  uint16_t* weights = op.weights.row<uint16_t>() + first;
  if (op.weights.dtype == DType::f16) {
    float* masters = op.master_parts.row<float>() + first;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      rule.step(gradient[i], masters[i], first_moment[i], second_moment[i]);
      weights[i] = to_f16(masters[i]);
    }
    return;
  }
  int16_t* differences = op.master_parts.row<int16_t>() + first;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    float master = master_of(weights[i], differences[i]);
    rule.step(gradient[i], master, first_moment[i], second_moment[i]);
    weights[i] = to_bf16(master);
    differences[i] = difference_of(master, weights[i]);
  }
}

}  // namespace partita::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace partita::cpu {
namespace {

// The least that is worth a thread.
constexpr int64_t kRun = 4096;

HWY_EXPORT(StepRun);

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
    HWY_DYNAMIC_DISPATCH(StepRun)(op, first, std::min(kRun, total - first));
  }
}

}  // namespace partita::cpu
#endif
