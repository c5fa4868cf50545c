// An expert's product is an ordinary one, on a copy of its pairs' rows.
#include "kernels/cpu/expert_kernels.h"

#include <algorithm>

#include "core/progress.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/routing.h"
#include "kernels/cpu/row_products.h"
#include "kernels/cpu/rows.h"
#include "kernels/formulas.h"

namespace partita::cpu {
namespace {

Tensor rows_of_expert(const ExpertChoices& choices, int expert, const Tensor& all, Scratch& scratch) {
  const std::span<const int32_t> pairs = pairs_of(choices, expert);
  const Tensor rows =
      Tensor::dense(scratch.matrix(std::ssize(pairs), all.cols).data, all.dtype, std::ssize(pairs), all.cols);
  for (int64_t i = 0; i < rows.rows; ++i)
    Scratch::copy(all.slice_rows(pairs[i] / choices.pairs_of_row(all), 1), rows.slice_rows(i, 1));
  return rows;
}

// The rows of one expert's matrix that a stack has.
struct OwnRows {
  OwnRows(const Tensor& stack, const ExpertRows& rows, int count, int expert)
      : first(std::max<int64_t>(-rows.row(count, expert, 0), 0)) {
    const int64_t start = rows.row(count, expert, 0);
    const int64_t end = rows.interleaved ? rows.each : std::min(rows.each, stack.rows - start);
    if (end <= first) return;
    matrix = stack.slice_rows(start + first, end - first);
    if (rows.interleaved) matrix.stride *= count;
  }

  int64_t first;
  Tensor matrix;
};

// `values` is one fp32 row, and `bias` may be empty.
void add_expert_bias(const Tensor& bias, int64_t first, const Tensor& values) {
  static thread_local Scratch scratch;
  if (!bias.empty())
    add(scratch.widened(bias.slice_cols(first, values.cols)).row<float>(), values.row<float>(), values.cols);
}

class CpuExpertKernels final : public ExpertKernels {
  void run_linear(const Tensor& stack, const ExpertLinearOp& op) override {
    for (int expert = 0; expert < op.choices.count; ++expert) {
      const std::span<const int32_t> pairs = pairs_of(op.choices, expert);
      const OwnRows own(stack, op.rows, op.choices.count, expert);
      if (pairs.empty() || own.matrix.empty()) continue;
      const Tensor sums = multiply(rows_of_expert(op.choices, expert, op.input, left_), own.matrix, op);
      for_each_row(sums, [&](int64_t i, const Tensor& values) {
        if (op.scale != 1) rescale(values.row<float>(), values.cols, op.scale);
        add_expert_bias(op.bias, expert * op.rows.each + own.first, values);
        store_row(values, op.output.slice_cols(own.first, values.cols), pairs[i], op.accumulate);
      });
      note_progress();
    }
  }

  Tensor multiply(const Tensor& input, const Tensor& matrix, const ExpertLinearOp& op) {
    const Tensor sums = sums_.matrix(input.rows, op.transposes ? matrix.rows : matrix.cols);
    if (op.transposes) {
      linear(matrix, {.input = input, .output = sums});
    } else if (op.rows.interleaved) {
      // Forward multiplies by LoRA's B like this, and oneDNN's bits would depend on the number of rows.
      combine_rows(right_.widened(input), matrix, sums, /*accumulate=*/false);
    } else {
      matmul().run({.left = input, .right = matrix, .output = sums});
    }
    return sums;
  }

  void run_add_gradient(const ExpertGradientOp& op) override {
    if (!op.accumulate) std::fill_n(op.sums.data, op.sums.bytes(), std::byte{});
    for (int expert = 0; expert < op.choices.count; ++expert) {
      if (pairs_of(op.choices, expert).empty()) continue;
      matmul().run({rows_of_expert(op.choices, expert, op.left, left_), /*transposes_left=*/true,
                    rows_of_expert(op.choices, expert, op.right, right_),
                    OwnRows(op.sums, op.rows, op.choices.count, expert).matrix, /*accumulate=*/true, op.scale});
      note_progress();
    }
  }

  void run_sum_rows(const ExpertChoices& choices, const Tensor& input, const Tensor& sums) override {
    for (int64_t pair = 0; pair < input.rows; ++pair) {
      add(left_.widened(input.slice_rows(pair, 1)).row<float>(),
          sums.row<float>() + *choices.experts.row<int32_t>(pair) * input.cols, input.cols);
    }
  }

  void run_join(const ExpertJoinOp& op) override {
    const RankParts& parts = op.parts;
    for_each_row(op.output, [&](int64_t pair, const Tensor& values) {
      const int64_t first = *op.experts.row<int32_t>(pair) * values.cols;
      for (int64_t col = 0; col < values.cols; ++col)
        values.row<float>()[col] = parts.values.row<float>((first + col) / parts.run * parts.rank_rows + pair)[col];
      add_expert_bias(op.bias, first, values);
      store_row(values, op.output, pair);
    });
  }

  void run_clamped_swiglu(const ClampedSwigluOp& op) override {
    for_each_row(op.gate_up, [&](int64_t row, const Tensor& gate_up) {
      static thread_local Scratch scratch;
      const Tensor activated = scratch.copy_of_row(op.activated, row);
      auto* both = gate_up.row<float>();
      for (float& value : std::span(activated.row<float>(), activated.cols)) {
        const ClampedSwiglu result(both[0], both[1]);
        *both++ = value * result.by_gate;
        *both++ = value * result.by_up;
        value = result.value;
      }
      store_row(activated, op.activated, row);
      if (op.is_backward) store_row(gate_up, op.gate_up, row);
    });
  }

  void run_route(const RouteOp& op) override { cpu::route(op); }
  void run_sort(const ExpertChoices& choices) override { sort_choices(choices); }
  void run_mix(const MixOp& op) override { cpu::mix(op); }
  void run_count_loads(const ExpertLoadsOp& op) override { cpu::count_loads(op); }
  void run_mix_backward(const MixBackwardOp& op) override { cpu::mix_backward(op); }
  void run_route_backward(const RouteBackwardOp& op) override { cpu::route_backward(op); }

  Matmul& matmul() { return matmul_ ? *matmul_ : matmul_.emplace(); }

  Scratch left_;
  Scratch right_;
  Scratch sums_;
  std::optional<Matmul> matmul_;  // only training needs it
};

}  // namespace

std::unique_ptr<ExpertKernels> make_expert_kernels() { return std::make_unique<CpuExpertKernels>(); }

}  // namespace partita::cpu
