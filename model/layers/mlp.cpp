#include "model/layers/mlp.h"

namespace partita {
namespace {

std::vector<LinearPart> gate_and_up(const MlpSpec& spec) {
  if (!spec.gate) return {{spec.up, spec.width}};
  if (spec.gate == spec.up) return {{spec.up, 2 * spec.width}};
  return {{*spec.gate, spec.width}, {spec.up, spec.width}};
}

}  // namespace

Mlp::Mlp(const MlpSpec& spec, const WeightScope& weights, StackScope& stack)
    : width_(spec.width),
      activation_(spec.activation),
      gated_(spec.gate.has_value()),
      gate_up_(weights, gate_and_up(spec), stack.hidden),
      down_(weights, {{spec.down, stack.hidden}}, width_),
      dropout_(stack.dropouts.add(&DropoutRates::activation)) {
  stack.buffers.need_scratch(gate_up_width(), width_);
}

Tensor Mlp::activated(const BranchCall& call) const {
  return call.stack.pass.scratch.mixed.reshaped(call.residual.rows, width_);
}

ActivateOp Mlp::activation(const BranchCall& call, const Saved& saved) const {
  return {saved.gate_up.slice_rows(0, call.residual.rows), activation_, gated_, call.stack.bind(dropout_),
          activated(call)};
}

void Mlp::forward(const BranchCall& call, const Saved* saved) const {
  if (saved != nullptr) {
    const ActivateOp op = activation(call, *saved);
    call.project_input(gate_up_, {.output = op.gate_up});
    call.stack.pass.training->kernels.activate(op);
  } else {
    call.project_input(gate_up_, {.output = activated(call), .activation = activation_, .gated = gated_});
  }
  call.project_output(down_, activated(call));
}

void Mlp::backward(const BranchBackward& call, const Saved& saved) const {
  const Pass& pass = call.forward.stack.pass;
  const ActivateOp op = activation(call.forward, saved);
  const Tensor output_gradient = call.output_gradient();
  down_.backward_to_input(pass, call.forward.lease, {output_gradient, op.activated});
  pass.training->kernels.activate_backward(op);
  down_.backward_to_weights(pass, op.activated, output_gradient);
  call.project_input(gate_up_, op.gate_up);
}

}  // namespace partita
