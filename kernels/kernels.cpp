#include "kernels/kernels.h"

#include "kernels/attention_scratch.h"

namespace partita {

void Kernels::linear(const Tensor& weight, const LinearOp& op) {
  if (op.output.empty() || run_fused_linear(weight, op)) return;
  if (op.norm) {
    LinearOp rest = op;
    rest.norm.reset();
    rest.input = op.norm_scratch.reshaped(op.input.rows, op.input.cols);
    run_normalize({op.input, *op.norm, rest.input});
    linear(weight, rest);
  } else if (op.activation == Activation::none) {
    run_linear(weight, op);
  } else {
    const Tensor gate_up = op.matmul_scratch.reshaped(op.input.rows, weight.rows);
    linear(weight, {.input = op.input, .bias = op.bias, .output = gate_up});
    run_activate(gate_up, op.activation, op.gated, op.output);
  }
}

int64_t AttentionBackwardOp::scratch_size(const Heads& heads, int max_distance, int64_t sequences, int64_t query_rows) {
  return AttentionScratch(heads, max_distance, sequences, query_rows).size();
}

}  // namespace partita
