#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace partita {

// Zeroes a share of a matrix's values and scales up the rest. The mask is a function of each token's key, the site
// and the column, so backward makes it again, and it does not depend on a token's batch or rank.
struct Dropout {
  float rate = 0;     // in [0, 1); 0 leaves every value as it is
  uint32_t site = 0;  // tells a model's dropouts apart
  Tensor keys;        // int32 [rows, 1]

  constexpr bool exists() const { return rate > 0; }
};

// One row of a mask. In attention, a row is one query of one head, and a column is a key's position.
class DropoutRow {
 public:
  constexpr DropoutRow(const Dropout& dropout, int32_t key, uint32_t head = 0)
      : stream_(mix(static_cast<uint32_t>(key) ^ mix(dropout.site << 16 | head))),
        threshold_(static_cast<uint32_t>(dropout.rate * 65536)),
        gain_(1 / (1 - dropout.rate)) {}

  // Sixteen bits for each of the columns 2 * pair and 2 * pair + 1, the first in the low half.
  constexpr uint32_t bits(uint32_t pair) const { return mix(stream_ + pair * 0x9E3779B9U); }
  constexpr bool keeps(uint32_t sixteen_bits) const { return sixteen_bits >= threshold_; }
  constexpr float gain() const { return gain_; }
  constexpr float factor_of(uint32_t sixteen_bits) const { return keeps(sixteen_bits) ? gain_ : 0; }
  constexpr float factor(uint32_t col) const { return factor_of(bits(col / 2) >> (col % 2 * 16) & 0xFFFFU); }

 private:
  // MurmurHash3's finalizer.
  static constexpr uint32_t mix(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6BU;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35U;
    return bits ^ bits >> 16;
  }

  uint32_t stream_;
  uint32_t threshold_;
  float gain_;
};

}  // namespace partita
