#include "model/branch.h"

namespace partita {

void open_branch(const Linear& linear, const BranchCall& call, LinearOp op) {
  op.input = call.input;
  op.norm = call.norm;
  linear.apply(call.stack.pass, call.lease, op);
}

void open_branch_backward(const Linear& linear, const BranchBackward& call, const Tensor& product_gradient) {
  const BranchCall& forward = call.forward;
  linear.backward(forward.stack.pass, forward.lease, forward.input,
                  {product_gradient, call.input_gradient, call.accumulate});
}

void close_branch(const Linear& linear, const BranchCall& call, const Tensor& input) {
  const Pass& pass = call.stack.pass;
  if (!call.dropout.exists()) {
    linear.apply(pass, call.lease, {.input = input, .output = call.residual, .accumulate = true});
    return;
  }
  // In fp32, since the result can pass fp16's range.
  const Tensor result = pass.training->tape->normed.reshaped(input.rows, call.residual.cols);
  linear.apply(pass, call.lease, {.input = input, .output = result});
  pass.training->kernels.drop({result, call.dropout, call.residual, /*accumulate=*/true});
}

Tensor closing_gradient(const BranchCall& call) {
  return call.stack.pass.training->narrowed(call.residual, call.dropout);
}

}  // namespace partita
