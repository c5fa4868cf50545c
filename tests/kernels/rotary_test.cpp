#include <fmt/format.h>

#include <cmath>
#include <complex>

#include "tests/kernels/harness.h"
#include "tests/kernels/reference.h"

namespace partita {
namespace {

struct Case {
  int size, pairs;
  bool interleaved, normed;
  int rows = 5;
  int query_heads = 18;
};

const std::vector<Case> kCases{
    {64, 32, false, false},       {256, 32, true, false},      {10, 5, false, true},
    {256, 128, false, true},      {7, 2, true, false},         {256, 128, false, false, 2, 30},
    {80, 8, false, false},        {16, 8, true, true, 600, 3}, {128, 64, false, true, 700, 30},
    {128, 64, false, true, 3, 66}};

// bf16 cannot tell 256 from 257, so angles must not pass through it.
std::vector<int32_t> positions_of(const Case& test) {
  std::vector<int32_t> positions{0, 1, 256, 257, 30000};
  positions.resize(test.rows, 77);
  return positions;
}

Matrix frequencies_of(const Case& test) {
  Matrix frequencies(1, test.pairs);
  for (int pair = 0; pair < test.pairs; ++pair) frequencies(0, pair) = std::exp2(-pair % 13);
  return frequencies;
}

void turn(const Case& test, int32_t position, const Matrix& frequencies, double* head) {
  for (int pair = 0; pair < test.pairs; ++pair) {
    double& low = head[test.interleaved ? 2 * pair : pair];
    double& high = head[test.interleaved ? 2 * pair + 1 : pair + test.pairs];
    const auto turned = std::complex(low, high) * std::polar(1.25, position * frequencies(0, pair));
    low = turned.real();
    high = turned.imag();
  }
}

}  // namespace

TEST_P(KernelTest, TurnsQueriesAndKeysByPositionAndTheirGradientsBack) {
  for (const Case& test : kCases) {
    SCOPED_TRACE(fmt::format("head size {}, {} pairs", test.size, test.pairs));
    const Heads heads{.count = test.query_heads, .size = test.size, .group = 3};
    const std::vector<int32_t> positions = positions_of(test);
    const Matrix frequencies = frequencies_of(test);
    const Matrix input = random(test.rows, heads.width() + heads.key_width(), 3);
    const std::vector<Matrix> gains{random(1, test.size), random(1, test.size)};
    RotaryOp op{heads, put(input, dtype(), 8), put(positions), put(frequencies, DType::f32), test.interleaved, 1.25F};
    if (test.normed) {
      op.query_norm = {NormKind::rms, put(gains[0], dtype()), {}, 0.5F};
      op.key_norm = {NormKind::rms, put(gains[1], dtype()), {}, 0.5F};
      op.kept_input = poisoned(input.rows, input.cols, dtype(), test.size == 256 ? 1 : 0);
    }
    kernels_->rotate(op);

    Matrix gradient = random(input.rows, input.cols);
    std::vector<Matrix> gain_gradients{random(1, test.size), random(1, test.size)};
    RotaryBackwardOp backward{op};
    backward.forward.vectors = put(gradient, dtype(), 16);
    if (test.normed) {
      backward.input = op.kept_input;
      backward.query_norm_gradient = put(gain_gradients[0], DType::f32, 0, 1);
      backward.key_norm_gradient = put(gain_gradients[1], DType::f32);
    }
    training_->rotate_backward(backward);

    Matrix expected = input;
    for (int64_t row = 0; row < input.rows; ++row) {
      for (int64_t first = 0; first < input.cols; first += test.size) {
        const int norm = first < heads.width() ? 0 : 1;
        double* head = &expected(row, first);
        turn(test, -positions[row], frequencies, &gradient(row, first));
        if (test.normed) {
          norm_backward(op.query_norm, head, gains[norm], &gradient(row, first), gain_gradients[norm].values.data());
          double squares = 0;
          for (int i = 0; i < test.size; ++i) squares += head[i] * head[i];
          for (int i = 0; i < test.size; ++i) head[i] *= gains[norm](0, i) / std::sqrt(squares / test.size + 0.5);
        }
        turn(test, positions[row], frequencies, head);
      }
    }
    expect_close(op.vectors, expected, dtype());
    expect_close(backward.forward.vectors, gradient, dtype());
    if (!test.normed) continue;
    expect_close(backward.query_norm_gradient, gain_gradients[0], DType::f32);
    expect_close(backward.key_norm_gradient, gain_gradients[1], DType::f32);
  }
}

}  // namespace partita
