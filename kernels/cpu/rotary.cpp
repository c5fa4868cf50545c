#include <array>
#include <cmath>

#include "kernels/cpu/backward.h"
#include "kernels/cpu/norm.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/rowwise.h"

namespace partita::cpu {
namespace {

// The angles of one row. The gradient of a turn is the opposite turn, so `direction` is 1 or -1.
class Turn {
 public:
  Turn(const RotaryOp& op, int64_t row, float direction) : pairs_(op.frequencies.cols), interleaved_(op.interleaved) {
    for (int64_t pair = 0; pair < pairs_; ++pair) {
      const float angle = static_cast<float>(*op.positions.row<int32_t>(row)) * op.frequencies.row<float>()[pair];
      sines_[pair] = std::sin(angle) * op.factor * direction;
      cosines_[pair] = std::cos(angle) * op.factor;
    }
  }

  void apply(float* head) const {
    for (int64_t pair = 0; pair < pairs_; ++pair) {
      float* low = head + (interleaved_ ? 2 * pair : pair);
      float* high = low + (interleaved_ ? 1 : pairs_);
      const float x = *low;
      *low = x * cosines_[pair] - *high * sines_[pair];
      *high = *high * cosines_[pair] + x * sines_[pair];
    }
  }

 private:
  int64_t pairs_;
  bool interleaved_;
  std::array<float, Heads::kLargestSize / 2> sines_{};
  std::array<float, Heads::kLargestSize / 2> cosines_{};
};

}  // namespace

void rotate(const RotaryOp& op) {
  const WideNorm query_norm(op.query_norm);
  const WideNorm key_norm(op.key_norm);
  for_each_row(op.vectors, [&](int64_t row, const Tensor& values) {
    if (!op.kept_input.empty()) store_row(values, op.kept_input, row);
    const Turn turn(op, row, 1);
    for (int64_t first = 0; first < values.cols; first += op.heads.size) {
      const Tensor head = values.slice_cols(first, op.heads.size);
      (first < op.heads.width() ? query_norm : key_norm).apply(head);
      turn.apply(head.row<float>());
    }
    store_row(values, op.vectors, row);
  });
}

void rotate_backward(const RotaryBackwardOp& op) {
  const RotaryOp& forward = op.forward;
  const WideNorm query_norm(forward.query_norm);
  const WideNorm key_norm(forward.key_norm);
  const auto turn_back = [&](int64_t row, const Tensor& gradient, const Tensor& sums) {
    static thread_local Scratch scratch;
    const Turn turn(forward, row, -1);
    const Tensor input = op.input.empty() ? Tensor() : scratch.copy_of_row(op.input, row);
    for (int64_t first = 0; first < gradient.cols; first += forward.heads.size) {
      float* head = gradient.row<float>() + first;
      turn.apply(head);
      const bool is_query = first < forward.heads.width();
      const WideNorm& norm = is_query ? query_norm : key_norm;
      norm.backward(input.slice_cols(first, forward.heads.size), head, sums.row<float>(is_query ? 0 : 1));
    }
    store_row(gradient, forward.vectors, row);
  };
  sum_over_rows(forward.vectors, forward.heads.size, {op.query_norm_gradient, op.key_norm_gradient}, turn_back);
}

}  // namespace partita::cpu
