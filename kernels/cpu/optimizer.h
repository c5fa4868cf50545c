#pragma once

#include "kernels/training_ops.h"

namespace partita::cpu {

void add_squares(const Tensor& input, float scale, const Tensor& partial_sums);
void adam(const AdamOp& op);

}  // namespace partita::cpu
