#pragma once

#include "kernels/ops.h"

namespace partita::cpu {

void attend(const AttentionOp& op);
void attend_backward(const AttentionBackwardOp& op);
void attend_cached(const CachedAttentionOp& op);

}  // namespace partita::cpu
