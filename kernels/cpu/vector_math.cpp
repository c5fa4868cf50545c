#include "kernels/cpu/vector_math.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/formulas.h"

// Narrower x86 targets only lengthen the build: such CPUs take the portable loops.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_math.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace partita::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using OneFloat = hn::CappedTag<float, 1>;

template <class Tag>
HWY_INLINE auto load(Tag tag, const float* source) {
  return hn::LoadU(tag, source);
}

template <class Vector>
HWY_INLINE float total(Vector vector) {
  return hn::GetLane(hn::SumOfLanes(Floats(), vector));
}

void Add(const float* source, float* target, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) target[i] += source[i];
}

void MultiplyBy(const float* factors, float* values, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] *= factors[i];
}

void Rescale(float* values, int64_t count, float gain, float offset) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] = gain * values[i] + offset;
}

float Dot(const float* left, const float* right, int64_t count) {
  const Floats tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  auto sums = hn::Zero(tag);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) sums = hn::MulAdd(load(tag, left + i), load(tag, right + i), sums);
  float sum = total(sums);
  for (; i < count; ++i) sum += left[i] * right[i];
  return sum;
}

HWY_FLATTEN void ApplyMask(DropoutRow mask, int64_t first, float* values, int64_t count) {
  const int64_t odd = std::min(first % 2, count);
  if (odd != 0) *values++ *= mask.factor(first++);
  count -= odd;
  const auto first_pair = static_cast<uint32_t>(first / 2);
  const auto pairs = static_cast<int32_t>(count / 2);
#pragma omp simd
  for (int32_t pair = 0; pair < pairs; ++pair) {
    const uint32_t bits = mask.bits(first_pair + pair);
    values[2 * int64_t{pair}] *= mask.factor_of(bits & 0xFFFFU);
    values[2 * int64_t{pair} + 1] *= mask.factor_of(bits >> 16);
  }
  if (count % 2 != 0) values[count - 1] *= mask.factor(first + count - 1);
}

float Maximum(const float* values, int64_t count) {
  const Floats tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  auto largest = hn::Set(tag, -std::numeric_limits<float>::infinity());
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) largest = hn::Max(load(tag, values + i), largest);
  float result = hn::GetLane(hn::MaxOfLanes(tag, largest));
  for (; i < count; ++i) result = std::max(result, values[i]);
  return result;
}

float SumOf(const float* values, int64_t count) {
  const Floats tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  auto sums = hn::Zero(tag);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) sums = hn::Add(sums, load(tag, values + i));
  float sum = total(sums);
  for (; i < count; ++i) sum += values[i];
  return sum;
}

// Highway's Exp is undefined outside about [-104, 88], and turns NaN into 0.
template <class Tag, class Vector>
HWY_INLINE Vector exp_of(Tag tag, Vector x) {
  const Vector bounded = hn::Min(hn::Max(x, hn::Set(tag, -87.0F)), hn::Set(tag, 87.0F));
  return hn::IfThenElse(hn::Eq(x, x), hn::Exp(tag, bounded), x);
}

float Exponentiate(float* values, int64_t count, float shift) {
  const Floats tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  auto sums = hn::Zero(tag);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto power = exp_of(tag, hn::Sub(load(tag, values + i), hn::Set(tag, shift)));
    hn::StoreU(power, tag, values + i);
    sums = hn::Add(sums, power);
  }
  float sum = total(sums);
  for (; i < count; ++i) sum += values[i] = std::exp(values[i] - shift);
  return sum;
}

template <class Tag>
HWY_INLINE void sigmoid_gate(Tag tag, float* values, float* slopes, int64_t i, SigmoidGate gate) {
  const auto one = hn::Set(tag, 1.0F);
  const auto x = load(tag, values + i);
  const auto square = hn::Mul(x, x);
  const auto power = exp_of(tag, hn::Mul(x, hn::MulAdd(square, hn::Set(tag, -gate.cubic), hn::Set(tag, -gate.linear))));
  const auto value = hn::Div(x, hn::Add(one, power));
  hn::StoreU(value, tag, values + i);
  if (slopes == nullptr) return;
  const auto sigmoid = hn::Div(one, hn::Add(one, power));
  const auto inner_slope = hn::MulAdd(square, hn::Set(tag, 3 * gate.cubic), hn::Set(tag, gate.linear));
  hn::StoreU(hn::MulAdd(hn::Mul(value, hn::Sub(one, sigmoid)), inner_slope, sigmoid), tag, slopes + i);
}

void ApplyGate(float* values, float* slopes, int64_t count, SigmoidGate gate) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Floats()));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) sigmoid_gate(Floats(), values, slopes, i, gate);
  for (; i < count; ++i) sigmoid_gate(OneFloat(), values, slopes, i, gate);
}

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, which errs by under 1e-7.
template <class Tag>
HWY_INLINE void gelu(Tag tag, float* values, float* slopes, int64_t i) {
  const auto one = hn::Set(tag, 1.0F);
  const auto x = load(tag, values + i);
  const auto bell = exp_of(tag, hn::Mul(hn::Mul(x, x), hn::Set(tag, -0.5F)));
  const auto t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(tag, 0.3275911F / std::numbers::sqrt2_v<float>), one));
  auto series = hn::Set(tag, 1.061405429F / 2);
  series = hn::MulAdd(series, t, hn::Set(tag, -1.453152027F / 2));
  series = hn::MulAdd(series, t, hn::Set(tag, 1.421413741F / 2));
  series = hn::MulAdd(series, t, hn::Set(tag, -0.284496736F / 2));
  series = hn::MulAdd(series, t, hn::Set(tag, 0.254829592F / 2));
  const auto tail = hn::Mul(hn::Mul(series, t), bell);
  const auto share = hn::IfThenElse(hn::Lt(x, hn::Zero(tag)), tail, hn::Sub(one, tail));
  hn::StoreU(hn::Mul(x, share), tag, values + i);
  if (slopes == nullptr) return;
  hn::StoreU(hn::MulAdd(hn::Mul(x, bell), hn::Set(tag, normal_density(0)), share), tag, slopes + i);
}

void ApplyGelu(float* values, float* slopes, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Floats()));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) gelu(Floats(), values, slopes, i);
  for (; i < count; ++i) gelu(OneFloat(), values, slopes, i);
}

void Cap(float* values, int64_t count, float limit) {
  const auto cap_at = [&](auto tag, int64_t i) HWY_ATTR {
    const auto x = load(tag, values + i);
    const auto capped = hn::Mul(hn::Tanh(tag, hn::Div(x, hn::Set(tag, limit))), hn::Set(tag, limit));
    hn::StoreU(hn::IfThenElse(hn::Eq(x, x), capped, x), tag, values + i);
  };
  const auto lanes = static_cast<int64_t>(hn::Lanes(Floats()));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) cap_at(Floats(), i);
  for (; i < count; ++i) cap_at(OneFloat(), i);
}

}  // namespace partita::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace partita::cpu {

HWY_EXPORT(Add);
HWY_EXPORT(MultiplyBy);
HWY_EXPORT(Rescale);
HWY_EXPORT(Dot);
HWY_EXPORT(ApplyMask);
HWY_EXPORT(ApplyGelu);
HWY_EXPORT(Maximum);
HWY_EXPORT(Exponentiate);
HWY_EXPORT(SumOf);
HWY_EXPORT(ApplyGate);
HWY_EXPORT(Cap);

void add(const float* source, float* target, int64_t count) { HWY_DYNAMIC_DISPATCH(Add)(source, target, count); }

void multiply_by(const float* factors, float* values, int64_t count) {
  HWY_DYNAMIC_DISPATCH(MultiplyBy)(factors, values, count);
}

void rescale(float* values, int64_t count, float gain, float offset) {
  HWY_DYNAMIC_DISPATCH(Rescale)(values, count, gain, offset);
}

float dot(const float* left, const float* right, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(Dot)(left, right, count);
}

void apply_mask(const DropoutRow& mask, int64_t first, float* values, int64_t count) {
  HWY_DYNAMIC_DISPATCH(ApplyMask)(mask, first, values, count);
}

float maximum(const float* values, int64_t count) { return HWY_DYNAMIC_DISPATCH(Maximum)(values, count); }

// In runs, since a lane's fp32 sum drifts over a whole vocabulary or a long row's keys.
float exponentiate(float* values, int64_t count, float shift) {
  constexpr int64_t kRun = 4096;
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun)
    total += HWY_DYNAMIC_DISPATCH(Exponentiate)(values + first, std::min(kRun, count - first), shift);
  return static_cast<float>(total);
}

float sum_of(const float* values, int64_t count) { return HWY_DYNAMIC_DISPATCH(SumOf)(values, count); }

void cap(float* values, int64_t count, float limit) { HWY_DYNAMIC_DISPATCH(Cap)(values, count, limit); }

void activate(float* values, int64_t count, Activation activation, float* slopes) {
  const int64_t slope_count = slopes == nullptr ? 0 : count;
  switch (activation) {
    case Activation::none:
      std::fill_n(slopes, slope_count, 1.0F);
      break;
    case Activation::relu:
#pragma omp simd
      for (int64_t i = 0; i < slope_count; ++i) slopes[i] = values[i] > 0 ? 1 : 0;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) values[i] = values[i] < 0 ? 0 : values[i];
      break;
    case Activation::gelu:
      HWY_DYNAMIC_DISPATCH(ApplyGelu)(values, slopes, count);
      break;
    case Activation::gelu_tanh:
    case Activation::silu:
      HWY_DYNAMIC_DISPATCH(ApplyGate)(values, slopes, count, SigmoidGate::of(activation));
      break;
  }
}

}  // namespace partita::cpu
#endif
