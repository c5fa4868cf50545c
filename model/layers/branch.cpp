#include "model/layers/branch.h"

namespace partita {

void BranchCall::project_input(const Linear& linear, LinearOp op) const {
  op.input = input;
  op.norm = norm;
  linear.forward(stack.pass, lease, op);
}

void BranchCall::project_output(const Linear& linear, const Tensor& mixed) const {
  const Pass& pass = stack.pass;
  if (!dropout.exists()) {
    linear.forward(pass, lease, {.input = mixed, .output = residual, .accumulate = !replaces});
    return;
  }
  // In fp32, since the result can pass fp16's range.
  const Tensor result = pass.training->scratch.normed.reshaped(mixed.rows, residual.cols);
  linear.forward(pass, lease, {.input = mixed, .output = result});
  pass.training->kernels.dropout({result, dropout, residual, /*accumulate=*/true});
}

}  // namespace partita
