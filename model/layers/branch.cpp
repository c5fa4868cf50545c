#include "model/layers/branch.h"

namespace partita {

void BranchCall::project_input(const Linear& linear, LinearOp op) const {
  op.input = input;
  op.norm = norm;
  linear.forward(stack.pass, lease, op);
}

void BranchCall::project_output(const Linear& linear, const Tensor& mixed) const {
  if (!needs_result) return;
  LinearOp op{.input = mixed, .output = residual, .accumulate = !replaces, .dropout = dropout};
  if (dropout.exists()) op.dropout_scratch = stack.pass.training->scratch.normed;
  linear.forward(stack.pass, lease, op);
}

void BranchCall::for_each_chunk(const std::function<void(const BranchCall&)>& body) const {
  if (residual.rows <= kChunkTokens || stack.input.kind == StackInput::Kind::step) return body(*this);
  for_each_part(residual.rows, kChunkTokens, [&](int64_t first, int64_t count) {
    Pass pass = stack.pass;
    pass.first_row = first;
    pass.has_later_rows = first + count < residual.rows;
    const StackContext context{
        .pass = pass, .input = stack.input, .dropout_keys = stack.dropout_keys.slice_rows(first, count)};
    body({context, lease, input.slice_rows(first, count), norm, residual.slice_rows(first, count),
          context.bind(dropout), replaces, keeping, needs_result});
  });
}

}  // namespace partita
