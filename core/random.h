#pragma once

#include <cstdint>

namespace partita {

// SplitMix64's output for one position of one stream. A result can name a further stream.
constexpr uint64_t random_bits(uint64_t stream, uint64_t position) {
  uint64_t bits = stream + (position + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

}  // namespace partita
