#pragma once

#include "core/weight_ops.h"
#include "kernels/ops.h"

namespace partita {

// Coarse operations, enqueued on a device's compute stream. An operation on no rows does nothing, which lets
// an empty batch run the real model code.
class Kernels {
 public:
  virtual ~Kernels() = default;

  void linear(const Tensor& weight, const LinearOp& op);
  void embed(const Tensor& table, const EmbedOp& op) {
    if (!op.output.empty()) run_embed(table, op);
  }
  // fp32 input, T output.
  void normalize(const Tensor& input, const RmsNorm& norm, const Tensor& output) {
    if (!output.empty()) run_normalize(input, norm, output);
  }
  void attend(const AttentionOp& op) {
    if (!op.output.empty()) run_attend(op);
  }
  void attend_step(const StepAttentionOp& op) {
    if (!op.output.empty()) run_attend_step(op);
  }
  void fold_logits(const FoldLogitsOp& op) {
    if (!op.logits.empty()) run_fold_logits(op);
  }
  void pick_greedy(const GreedyOp& op) {
    if (!op.logits.empty()) run_pick_greedy(op);
  }

 private:
  // The whole operation in one kernel, if the back end has one for this shape.
  virtual bool run_fused_linear(const Tensor& /*weight*/, const LinearOp& /*op*/) { return false; }
  // output (+)= input * weight^T, with a T input.
  virtual void run_product(const Tensor& input, const Tensor& weight, const Tensor& output, bool accumulate) = 0;
  virtual void run_activate(const Tensor& product, Activation activation, bool gated, const Tensor& output) = 0;
  virtual void run_embed(const Tensor& table, const EmbedOp& op) = 0;
  virtual void run_normalize(const Tensor& input, const RmsNorm& norm, const Tensor& output) = 0;
  virtual void run_attend(const AttentionOp& op) = 0;
  virtual void run_attend_step(const StepAttentionOp& op) = 0;
  virtual void run_fold_logits(const FoldLogitsOp& op) = 0;
  virtual void run_pick_greedy(const GreedyOp& op) = 0;
};

}  // namespace partita
