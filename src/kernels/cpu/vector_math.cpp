#include "kernels/cpu/vector_math.h"

#include <algorithm>
#include <cmath>
#include <limits>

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

template <class Tag>
HWY_INLINE auto load(Tag tag, const uint16_t* source) {
  const auto bits = hn::PromoteTo(hn::Rebind<uint32_t, Tag>(), hn::LoadU(hn::Rebind<uint16_t, Tag>(), source));
  return hn::BitCast(tag, hn::ShiftLeft<16>(bits));
}

template <class Tag>
HWY_INLINE auto load(Tag tag, const hwy::float16_t* source) {
  return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<hwy::float16_t, Tag>(), source));
}

HWY_INLINE float widen(hwy::float16_t value) { return from_f16(std::bit_cast<uint16_t>(value)); }
HWY_INLINE float widen(float value) { return value; }
HWY_INLINE float widen(uint16_t bits) { return from_bf16(bits); }

template <class Vector>
HWY_INLINE float total(Vector vector) {
  return hn::GetLane(hn::SumOfLanes(Floats(), vector));
}

// kInputs by kWeights dot products at once, so that each load feeds several sums.
template <int kInputs, int kWeights, typename T>
HWY_INLINE void dot_tile(const Tensor& input, const Tensor& weight, const Tensor& output, int64_t row, int64_t col) {
  const Floats tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const float* x = input.row<float>(row);
  const T* w = weight.row<T>(col);
  hn::Vec<Floats> sums[kInputs][kWeights];
#pragma GCC unroll 4
  for (int i = 0; i < kInputs; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kWeights; ++j) sums[i][j] = hn::Zero(tag);
  }
  int64_t k = 0;
  for (; k + lanes <= input.cols; k += lanes) {
#pragma GCC unroll 4
    for (int j = 0; j < kWeights; ++j) {
      const auto weights = load(tag, w + j * weight.stride + k);
#pragma GCC unroll 4
      for (int i = 0; i < kInputs; ++i) {
        sums[i][j] = hn::MulAdd(load(tag, x + i * input.stride + k), weights, sums[i][j]);
      }
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kInputs; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kWeights; ++j) {
      float sum = total(sums[i][j]);
      for (int64_t rest = k; rest < input.cols; ++rest) {
        sum = std::fma(x[i * input.stride + rest], widen(w[j * weight.stride + rest]), sum);
      }
      output.row<float>(row + i)[col + j] = sum;
    }
  }
}

template <int kWeights, typename T>
HWY_INLINE void dot_strip(const Tensor& input, const Tensor& weight, const Tensor& output, int64_t col) {
  int64_t row = 0;
  for (; row + 3 <= input.rows; row += 3) dot_tile<3, kWeights, T>(input, weight, output, row, col);
  if (input.rows - row == 2) dot_tile<2, kWeights, T>(input, weight, output, row, col);
  if (input.rows - row == 1) dot_tile<1, kWeights, T>(input, weight, output, row, col);
}

template <typename T>
void dot_rows_as(const Tensor& input, const Tensor& weight, const Tensor& output) {
  int64_t col = 0;
  for (; col + 4 <= weight.rows; col += 4) dot_strip<4, T>(input, weight, output, col);
  for (; col < weight.rows; ++col) dot_strip<1, T>(input, weight, output, col);
}

void DotRows(const Tensor& input, const Tensor& weight, const Tensor& output) {
  if (weight.dtype == DType::f16) return dot_rows_as<hwy::float16_t>(input, weight, output);
  weight.dtype == DType::f32 ? dot_rows_as<float>(input, weight, output) : dot_rows_as<uint16_t>(input, weight, output);
}

template <typename T>
void combine_rows_as(const float* factors, const Tensor& matrix, float* output) {
  const Floats tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));

  for (int64_t i = 0; i < matrix.rows; ++i) {
    const T* row = matrix.row<T>(i);
    const auto factor = hn::Set(tag, factors[i]);
    int64_t k = 0;
    for (; k + lanes <= matrix.cols; k += lanes) {
      hn::StoreU(hn::MulAdd(factor, load(tag, row + k), load(tag, output + k)), tag, output + k);
    }
    for (; k < matrix.cols; ++k) output[k] += factors[i] * widen(row[k]);
  }
}

void CombineRows(const float* factors, const Tensor& matrix, float* output) {
  if (matrix.dtype == DType::f16) return combine_rows_as<hwy::float16_t>(factors, matrix, output);
  matrix.dtype == DType::f32 ? combine_rows_as<float>(factors, matrix, output)
                             : combine_rows_as<uint16_t>(factors, matrix, output);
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

}  // namespace partita::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace partita::cpu {

HWY_EXPORT(DotRows);
HWY_EXPORT(CombineRows);
HWY_EXPORT(Maximum);
HWY_EXPORT(Exponentiate);
HWY_EXPORT(SumOf);
HWY_EXPORT(ApplyGate);

void dot_rows(const Tensor& input, const Tensor& weight, const Tensor& output) {
  HWY_DYNAMIC_DISPATCH(DotRows)(input, weight, output);
}

void combine_rows(const float* factors, const Tensor& matrix, float* output) {
  HWY_DYNAMIC_DISPATCH(CombineRows)(factors, matrix, output);
}

float maximum(const float* values, int64_t count) { return HWY_DYNAMIC_DISPATCH(Maximum)(values, count); }

float exponentiate(float* values, int64_t count, float shift) {
  return HWY_DYNAMIC_DISPATCH(Exponentiate)(values, count, shift);
}

float sum_of(const float* values, int64_t count) { return HWY_DYNAMIC_DISPATCH(SumOf)(values, count); }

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
      for (int64_t i = 0; i < count; ++i) {
        const float share = normal_below(values[i]);
        if (slopes != nullptr) slopes[i] = share + values[i] * normal_density(values[i]);
        values[i] *= share;
      }
      break;
    case Activation::gelu_tanh:
    case Activation::silu:
      HWY_DYNAMIC_DISPATCH(ApplyGate)(values, slopes, count, SigmoidGate::of(activation));
      break;
  }
}

}  // namespace partita::cpu
#endif
