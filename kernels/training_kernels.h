#pragma once

#include "kernels/training_ops.h"

namespace partita {

// Enqueued on a device's compute stream, in order with its Kernels. As there, an operation on no rows does nothing.
// Sums are taken in a fixed order, so the same inputs give the same bits.
class TrainingKernels {
 public:
  // The length of `add_squares`'s partial sums.
  static constexpr int64_t kPartialSums = 1024;

  virtual ~TrainingKernels() = default;

  // `target` is dense.
  void clear(const Tensor& target) {
    if (!target.empty()) run_clear(target);
  }
  void dropout(const DropoutOp& op) {
    if (!op.output.empty()) run_dropout(op);
  }
  // Each is T or fp32.
  void cast(const Tensor& input, const Tensor& output) { dropout({.input = input, .output = output}); }
  // `sum` is fp32.
  void add(const Tensor& input, const Tensor& sum) { dropout({.input = input, .output = sum, .accumulate = true}); }
  void matmul(const MatmulOp& op);
  void low_rank_products(const LowRankProductsOp& op);
  void spread(const SpreadOp& op);
  // Adds the rows of `input`, T or fp32, to the one fp32 row of `sums`.
  void sum_rows(const Tensor& input, const Tensor& sums) {
    if (!input.empty()) run_sum_rows(input, sums);
  }
  void activate_backward(const ActivateOp& op) {
    if (!op.gate_up.empty()) run_activate_backward(op);
  }
  void normalize_backward(const NormBackwardOp& op) {
    if (!op.input.empty()) run_normalize_backward(op);
  }
  void rotate_backward(const RotaryBackwardOp& op) {
    if (!op.forward.vectors.empty()) run_rotate_backward(op);
  }
  void embed_backward(const Tensor& table_gradient, const EmbedBackwardOp& op) {
    if (!op.output_gradient.empty()) run_embed_backward(table_gradient, op);
  }
  void logit_gradient(const LogitGradientOp& op) {
    if (!op.folded.kept.empty()) run_logit_gradient(op);
  }
  // Adds the squares of scale * input, which is dense and fp32, to some of `partial_sums`: fp32 [1, kPartialSums].
  void add_squares(const Tensor& input, float scale, const Tensor& partial_sums) {
    if (!input.empty()) run_add_squares(input, scale, partial_sums);
  }
  void adam(const AdamOp& op) {
    if (!op.weights.empty()) run_adam(op);
  }

 private:
  // The whole operation in one pass, if the back end has a kernel for this shape.
  virtual bool run_fused_matmul(const MatmulOp& /*op*/) { return false; }
  virtual bool run_fused_low_rank_products(const LowRankProductsOp& /*op*/) { return false; }
  virtual bool run_fused_spread(const SpreadOp& /*op*/) { return false; }
  virtual void run_clear(const Tensor& target) = 0;
  virtual void run_dropout(const DropoutOp& op) = 0;
  // Without what follows it.
  virtual void run_matmul(const MatmulOp& op) = 0;
  virtual void run_sum_rows(const Tensor& input, const Tensor& sums) = 0;
  virtual void run_activate_backward(const ActivateOp& op) = 0;
  virtual void run_normalize_backward(const NormBackwardOp& op) = 0;
  virtual void run_rotate_backward(const RotaryBackwardOp& op) = 0;
  virtual void run_embed_backward(const Tensor& table_gradient, const EmbedBackwardOp& op) = 0;
  virtual void run_logit_gradient(const LogitGradientOp& op) = 0;
  virtual void run_add_squares(const Tensor& input, float scale, const Tensor& partial_sums) = 0;
  virtual void run_adam(const AdamOp& op) = 0;
};

}  // namespace partita
