#include "kernels/kernels.h"

namespace partita {

void Kernels::linear(const Tensor& weight, const LinearOp& op) {
  if (op.output.empty() || run_fused_linear(weight, op)) return;
  Tensor input = op.input;
  if (op.norm) {
    input = op.norm_scratch.reshaped(op.input.rows, op.input.cols);
    run_normalize(op.input, *op.norm, input);
  }
  if (op.activation == Activation::none) {
    run_product(input, weight, op.output, op.accumulate);
    return;
  }
  const Tensor product = op.product_scratch.reshaped(input.rows, weight.rows);
  run_product(input, weight, product, /*accumulate=*/false);
  run_activate(product, op.activation, op.gated, op.output);
}

}  // namespace partita
