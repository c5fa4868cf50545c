#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/dtype.h"

// The optimizer steps an fp32 master of each weight. An fp32 weight is its own master, and an fp16 weight has a whole
// one beside it. A bf16 weight is nearly its master's upper half, so only the 16-bit difference is kept beside it.
namespace partita {

// The bytes beside each weight.
constexpr int64_t master_part_size(DType dtype) { return dtype == DType::f32 ? 0 : dtype == DType::bf16 ? 2 : 4; }
// A type of that size, to lay them out by.
constexpr DType master_part_type(DType dtype) { return dtype == DType::bf16 ? DType::bf16 : DType::f32; }

constexpr float master_of(uint16_t bf16_bits, int16_t difference) {
  return std::bit_cast<float>((static_cast<uint32_t>(bf16_bits) << 16) + static_cast<uint32_t>(difference));
}

// `bf16_bits` is the master rounded to nearest. A tie that was rounded down loses the master's last bit.
constexpr int16_t difference_of(float master, uint16_t bf16_bits) {
  const auto difference = std::bit_cast<uint32_t>(master) - (static_cast<uint32_t>(bf16_bits) << 16);
  return static_cast<int16_t>(std::min(static_cast<int32_t>(difference), 32767));
}

}  // namespace partita
