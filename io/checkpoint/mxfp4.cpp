#include "io/checkpoint/mxfp4.h"

#include <array>
#include <cmath>

namespace partita::mxfp4 {

void widen(const uint8_t* blocks, const uint8_t* scales, int64_t count, float* values) {
  constexpr int kExponentBias = 127;
  constexpr std::array<float, 16> kNumbers{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  for (int64_t block = 0; block < count; ++block) {
    const float scale = std::ldexp(1.0F, scales[block] - kExponentBias);
    for (int64_t i = 0; i < kBlockBytes; ++i, ++blocks) {
      *values++ = scale * kNumbers[*blocks & 15U];
      *values++ = scale * kNumbers[*blocks >> 4U];
    }
  }
}

}  // namespace partita::mxfp4
