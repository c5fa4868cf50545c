#include "kernels/training_kernels.h"

#include <span>

namespace partita {

void TrainingKernels::matmul(const MatmulOp& op) {
  if (op.left.empty() || op.right.empty() || run_fused_matmul(op)) return;
  run_matmul(op);
  if (op.activation) run_activate_backward(*op.activation);
  if (!op.squares.partial_sums.empty()) run_add_squares(op.output, op.squares.scale, op.squares.partial_sums);
}

void TrainingKernels::low_rank_products(const LowRankProductsOp& op) {
  if (op.wide.empty() || run_fused_low_rank_products(op)) return;
  Tensor wide = op.wide;
  if (op.dropout.exists()) {
    wide = op.scratch.reshaped(wide.rows, wide.cols);
    dropout({op.wide, op.dropout, wide});
  }
  matmul({.left = wide,
          .right = op.factor,
          .output = op.reduced,
          .scale = op.scale,
          .transposes_right = op.is_transposed});
  matmul({op.is_transposed ? op.narrow : wide, /*transposes_left=*/true, op.is_transposed ? wide : op.narrow, op.sums,
          op.accumulate, op.scale});
}

void TrainingKernels::spread(const SpreadOp& op) {
  if (op.output.empty() || run_fused_spread(op)) return;
  bool accumulate = op.accumulate;
  for (const auto& [narrow, factor, mask] : std::span(op.terms).first(op.count)) {
    if (mask.exists()) {
      const Tensor product = op.scratch.reshaped(op.output.rows, op.output.cols);
      matmul({.left = narrow, .right = factor, .output = product});
      dropout({product, mask, op.output, accumulate});
    } else {
      matmul({.left = narrow, .right = factor, .output = op.output, .accumulate = accumulate});
    }
    accumulate = true;
  }
}

}  // namespace partita
