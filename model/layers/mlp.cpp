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
      gate_up_(weights.chunked(), gate_and_up(spec), stack.hidden),
      down_(weights.chunked(), {{spec.down, stack.hidden}}, width_),
      dropout_(stack.dropouts.add(&DropoutRates::activation)) {
  stack.buffers.need_chunk_scratch(gate_up_width(), width_);
}

Mlp::Saved Mlp::take_saved(TapeScope& tape) const {
  return {
      tape.arena.take(tape.dtype, tape.is_lean ? std::min(tape.tokens, kChunkTokens) : tape.tokens, gate_up_width())};
}

ActivateOp Mlp::activation(const BranchCall& chunk) const {
  return {{},
          activation_,
          gated_,
          chunk.stack.bind(dropout_),
          chunk.stack.pass.scratch.mixed.reshaped(chunk.residual.rows, width_)};
}

void Mlp::forward(const BranchCall& call, const Saved* saved) const {
  const bool keeps =
      saved != nullptr && call.keeping != Keeping::checkpoint && call.residual.rows <= saved->gate_up.rows;
  call.for_each_chunk([&](const BranchCall& chunk) {
    const Tensor kept = keeps ? saved->gate_up.slice_rows(chunk.stack.pass.first_row, chunk.residual.rows) : Tensor();
    if (!call.needs_result) {
      if (keeps) chunk.project_input(gate_up_, {.output = kept});
      return;
    }
    const ActivateOp op = activation(chunk);
    chunk.project_input(
        gate_up_,
        {.output = op.activated, .activation = activation_, .gated = gated_, .kept = kept, .dropout = op.dropout});
    chunk.project_output(down_, op.activated);
  });
}

void Mlp::backward(const BranchBackward& call, const Saved& saved) const {
  const bool was_kept = call.forward.residual.rows <= saved.gate_up.rows;
  const Tensor output_gradients = call.output_gradient();
  call.forward.for_each_chunk([&](const BranchCall& chunk) {
    const Pass& pass = chunk.stack.pass;
    const int64_t rows = chunk.residual.rows;
    ActivateOp op = activation(chunk);
    op.gate_up = saved.gate_up.slice_rows(was_kept ? pass.first_row : 0, rows);
    if (!was_kept) chunk.project_input(gate_up_, {.output = op.gate_up});
    const Tensor output_gradient = output_gradients.slice_rows(pass.first_row, rows);
    down_.backward_to_input(pass, chunk.lease,
                            {.output_gradient = output_gradient, .input_gradient = op.activated, .activation = op});
    down_.backward_to_weights(pass, op.activated, output_gradient);
    BranchBackward{chunk, call.input_gradient.slice_rows(pass.first_row, rows), call.accumulate}.project_input(
        gate_up_, op.gate_up);
  });
}

}  // namespace partita
