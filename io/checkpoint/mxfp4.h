#pragma once

#include <cstdint>

// MXFP4, of the Open Compute Project's microscaling formats: blocks of 4-bit floats that share a power of two.
namespace partita::mxfp4 {

constexpr int64_t kBlockValues = 32;
constexpr int64_t kBlockBytes = kBlockValues / 2;

// `values` gets kBlockValues for each of the `count` blocks. All of them are exact in bf16.
void widen(const uint8_t* blocks, const uint8_t* scales, int64_t count, float* values);

}  // namespace partita::mxfp4
