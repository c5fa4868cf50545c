#include <fmt/core.h>

#include <cmath>
#include <complex>

#include "harness.h"

namespace partita {

TEST_P(KernelTest, TurnsQueriesAndKeysByPosition) {
  struct Case {
    int size, pairs;
    bool interleaved, normed;
  };
  // bf16 cannot tell 256 from 257, so angles must not pass through it.
  const std::vector<int32_t> positions{0, 1, 256, 257, 30000};
  for (const Case& test : {Case{64, 32, false, false}, Case{256, 32, true, false}, Case{10, 5, false, true},
                           Case{256, 128, false, true}, Case{7, 2, true, false}}) {
    SCOPED_TRACE(fmt::format("head size {}, {} pairs", test.size, test.pairs));
    const Heads heads{.count = 18, .size = test.size, .group = 3};
    Matrix expected = random(5, heads.width() + heads.key_width(), 3);
    Matrix frequencies(1, test.pairs);
    for (int pair = 0; pair < test.pairs; ++pair) frequencies(0, pair) = std::exp2(-pair % 13);
    const std::vector<Matrix> gains{random(1, test.size), random(1, test.size)};
    RotaryOp op{heads, put(expected, dtype(), 8), put(positions), put(frequencies, DType::f32), test.interleaved,
                1.25F};
    if (test.normed) {
      op.query_norm = {NormKind::rms, put(gains[0], dtype()), {}, 0.5F};
      op.key_norm = {NormKind::rms, put(gains[1], dtype()), {}, 0.5F};
    }
    kernels_->rotate(op);

    for (int64_t row = 0; row < expected.rows; ++row) {
      for (int64_t first = 0; first < expected.cols; first += test.size) {
        double* head = &expected(row, first);
        double squares = 0;
        for (int i = 0; i < test.size; ++i) squares += head[i] * head[i];
        for (int i = 0; test.normed && i < test.size; ++i) {
          head[i] *= gains[first < heads.width() ? 0 : 1](0, i) / std::sqrt(squares / test.size + 0.5);
        }
        for (int pair = 0; pair < test.pairs; ++pair) {
          double& low = head[test.interleaved ? 2 * pair : pair];
          double& high = head[test.interleaved ? 2 * pair + 1 : pair + test.pairs];
          const auto turned = std::complex(low, high) * std::polar(1.25, positions[row] * frequencies(0, pair));
          low = turned.real();
          high = turned.imag();
        }
      }
    }
    expect_close(op.vectors, expected, dtype());
  }
}

}  // namespace partita
