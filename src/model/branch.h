#pragma once

#include "model/layers.h"

// How every branch begins and ends.
namespace partita {

// Its first product.
void open_branch(const Linear& linear, const BranchCall& call, LinearOp op);
void open_branch_backward(const Linear& linear, const BranchBackward& call, const Tensor& product_gradient);

// Its last, into the residual.
void close_branch(const Linear& linear, const BranchCall& call, const Tensor& input);
// The gradient of that product: T [rows, hidden].
Tensor closing_gradient(const BranchCall& call);

}  // namespace partita
