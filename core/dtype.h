#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>

namespace partita {

enum class DType { f32, bf16, f16, i32 };

constexpr int64_t size_of(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16 ? 2 : 4; }

std::string_view name_of(DType dtype);

constexpr float from_bf16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

constexpr float from_f16(uint16_t bits) {
  const uint32_t sign = static_cast<uint32_t>(bits & 0x8000U) << 16;
  const uint32_t shifted = static_cast<uint32_t>(bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00U) == 0x7C00U) return std::bit_cast<float>(sign | 0x7F800000U | shifted);
  // The exponent biases differ by 112; the product also normalises subnormals.
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F));
}

// Both round to nearest, ties to even.
inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return static_cast<uint16_t>(is_nan ? 0x7FC0U : (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}
inline uint16_t to_f16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
  // The last place of 0.5 is fp16's smallest step, so the sum rounds a subnormal.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const uint32_t normal = std::min((bits - (112U << 23) + 0xFFFU + ((bits >> 13) & 1U)) >> 13, 0x7C00U);
  // A mask, since a branch around the sum would keep loops from being vectorized.
  const uint32_t is_small = bits < std::bit_cast<uint32_t>(0x1p-14F) ? ~0U : 0U;
  const uint32_t finite = sign | (subnormal & is_small) | (normal & ~is_small);
  const uint32_t is_nan = bits > 0x7F800000U ? ~0U : 0U;
  return static_cast<uint16_t>((0x7E00U & is_nan) | (finite & ~is_nan));
}

// One of an array of floating values.
constexpr float value_at(const void* values, DType dtype, int64_t index) {
  if (dtype == DType::f32) return static_cast<const float*>(values)[index];
  const uint16_t bits = static_cast<const uint16_t*>(values)[index];
  return dtype == DType::bf16 ? from_bf16(bits) : from_f16(bits);
}

// Converts host values between floating types.
void convert(const void* source, DType from, void* target, DType to, int64_t count);

}  // namespace partita
