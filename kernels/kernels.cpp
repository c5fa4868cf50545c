#include "kernels/kernels.h"

#include "kernels/attention_scratch.h"

namespace partita {

void Kernels::linear(const Tensor& weight, const LinearOp& op) {
  if (op.output.empty()) return;
  if (op.rotary && !fuses_rotary(weight, op)) {
    LinearOp rest = op;
    rest.rotary.reset();
    linear(weight, rest);
    return run_rotate(*op.rotary);
  }
  if (run_fused_linear(weight, op)) return;
  if (op.norm) {
    LinearOp rest = op;
    rest.norm.reset();
    rest.input = op.norm_scratch.reshaped(op.input.rows, op.input.cols);
    run_normalize({op.input, *op.norm, rest.input});
    linear(weight, rest);
  } else if (op.low_rank.count > 0 && !op.trains()) {
    add_low_rank_apart(weight, op);
  } else if (op.activation != Activation::none || op.dropout.exists()) {
    finish_apart(weight, op);
  } else {
    run_linear(weight, op);
  }
}

void Kernels::finish_apart(const Tensor& weight, const LinearOp& op) {
  const bool activates = op.activation != Activation::none;
  const Tensor& scratch = activates ? op.matmul_scratch : op.dropout_scratch;
  const Tensor result = op.kept.empty() ? scratch.reshaped(op.input.rows, weight.rows) : op.kept;
  linear(
      weight,
      {.input = op.input, .bias = op.bias, .output = result, .low_rank = op.low_rank, .sum_scratch = op.sum_scratch});
  activates ? run_activate({result, op.activation, op.gated, op.dropout, op.output})
            : run_dropout({result, op.dropout, op.output, op.accumulate});
}

void Kernels::expert_linear(const Tensor& stack, const ExpertLinearOp& op) {
  if (op.output.empty() || stack.empty() || experts().run_fused_linear(stack, op)) return;
  ExpertLinearOp plain = op;
  if (op.norm) {
    plain.norm.reset();
    plain.input = op.norm_scratch.reshaped(op.input.rows, op.input.cols);
    run_normalize({op.input, *op.norm, plain.input});
  }
  if (op.activation == Activation::none) return experts().run_linear(stack, plain);
  plain.activation = Activation::none;
  plain.output = op.matmul_scratch.reshaped(op.output.rows, op.rows.each);
  experts().run_linear(stack, plain);
  run_activate({plain.output, op.activation, /*gated=*/true, {}, op.output});
}

void Kernels::lm_head(const Tensor& weight, const LmHeadOp& op) {
  if (op.features.empty() || run_fused_lm_head(weight, op)) return;
  for_each_part(op.features.rows, op.scratch.cols / logit_stride(weight.rows), [&](int64_t first, int64_t rows) {
    const Tensor logits = logits_in(op.scratch, rows, weight.rows);
    linear(weight, {.input = op.features.slice_rows(first, rows), .bias = op.bias, .output = logits});
    cap(logits, op.cap);
    run_fold_logits(logits, op.fold.slice_rows(first, rows));
    if (op.second_fold) run_fold_logits(logits, op.second_fold->slice_rows(first, rows));
  });
}

void Kernels::add_low_rank_apart(const Tensor& weight, const LinearOp& op) {
  for (int64_t first = 0; first < op.input.rows; first += op.sum_scratch.rows) {
    const int64_t rows = std::min(op.sum_scratch.rows, op.input.rows - first);
    const Tensor sums = op.sum_scratch.reshaped(rows, round_up(weight.rows, 4)).slice_cols(0, weight.rows);
    linear(weight, {.input = op.input.slice_rows(first, rows), .output = sums});
    run_join({{sums, rows, weight.rows},
              op.bias,
              op.output.slice_rows(first, rows),
              op.activation,
              op.gated,
              op.accumulate,
              op.low_rank.slice_rows(first, rows)});
  }
}

int64_t AttentionBackwardOp::scratch_size(const Heads& heads, int max_distance, int64_t sequences, int64_t query_rows) {
  return AttentionScratch(heads, max_distance, sequences, query_rows).size();
}

}  // namespace partita
