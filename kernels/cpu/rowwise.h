#pragma once

#include "kernels/ops.h"

// Operations in which each row stands alone.
namespace partita::cpu {

void embed(const Tensor& table, const EmbedOp& op);
void gather(const GatherOp& op);
void join(const JoinOp& op);
void pick(const PickOp& op);
void normalize(const NormOp& op);
void activate(const ActivateOp& op);
void rotate(const RotaryOp& op);
void fold_logits(const Tensor& all, const LogitFold& op);

}  // namespace partita::cpu
