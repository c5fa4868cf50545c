#include "model/branch.h"

namespace partita {
namespace {

std::vector<Linear::Part> up_parts(const MlpSpec& spec) {
  std::vector<Linear::Part> parts{{spec.up, spec.width}};
  if (spec.factor) parts.push_back({*spec.factor, spec.width});
  return parts;
}

}  // namespace

Mlp::Mlp(const MlpSpec& spec, const LayerScope& scope)
    : width_(spec.width),
      activation_(spec.activation),
      gated_(spec.factor.has_value()),
      up_(scope.weights, up_parts(spec), scope.hidden),
      down_(scope.weights, {{spec.down, scope.hidden}}, width_),
      dropout_(scope.dropouts.add(&DropoutRates::activation)) {}

ActivateOp Mlp::activation(const BranchCall& call) const {
  const int64_t rows = call.residual.rows;
  return {call.record != nullptr ? call.record->product.slice_rows(0, rows) : Tensor(), activation_, gated_,
          call.stack.bind(dropout_), call.stack.pass.workspace->mixed.reshaped(rows, width_)};
}

void Mlp::forward(const BranchCall& call) const {
  const ActivateOp op = activation(call);
  if (call.record != nullptr) {
    open_branch(up_, call, {.output = op.product});
    call.stack.pass.training->kernels.activate(op);
  } else {
    open_branch(up_, call, {.output = op.activated, .activation = activation_, .gated = gated_});
  }
  close_branch(down_, call, op.activated);
}

void Mlp::backward(const BranchBackward& call) const {
  const Pass& pass = call.forward.stack.pass;
  const ActivateOp op = activation(call.forward);
  const Tensor result_gradient = closing_gradient(call.forward);
  down_.backward_to_input(call.forward.lease, {result_gradient, op.activated});
  pass.training->kernels.activate_backward(op);
  down_.backward_to_weights(pass, op.activated, result_gradient);
  open_branch_backward(up_, call, op.product);
}

}  // namespace partita
