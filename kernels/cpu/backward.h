#pragma once

#include "kernels/training_ops.h"

// Dropout, and the gradients of the operations in which each row stands alone.
namespace partita::cpu {

void dropout(const DropoutOp& op);
void sum_rows(const Tensor& input, const Tensor& sums);
void activate_backward(const ActivateOp& op);
void normalize_backward(const NormBackwardOp& op);
void rotate_backward(const RotaryBackwardOp& op);
void embed_backward(const Tensor& table_gradient, const EmbedBackwardOp& op);
void logit_gradient(const LogitGradientOp& op);

}  // namespace partita::cpu
