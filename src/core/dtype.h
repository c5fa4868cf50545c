#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace partita {

enum class DType { f32, bf16, f16, i32 };

constexpr int64_t size_of(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16 ? 2 : 4; }

std::string_view name_of(DType dtype);

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

// Rounds to nearest, ties to even.
inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return static_cast<uint16_t>(is_nan ? 0x7FC0U : (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

float from_f16(uint16_t bits);

// Converts host values from any floating type to fp32 or bf16.
void convert(const void* source, DType from, void* target, DType to, int64_t count);

}  // namespace partita
