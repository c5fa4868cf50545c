#include "model/layers/experts.h"

namespace partita {
namespace {

// With so few tokens, each matmul applies the norm faster than a kernel of its own would.
constexpr int64_t kMostTokensWithNorm = 2;

std::vector<LinearPart> router_parts(const ExpertsSpec& spec) {
  if (!spec.shared) return {{spec.router, spec.count}};
  return {{spec.router, spec.count}, {spec.shared_gate, 1}};
}

// A shared prompt's tokens count for each row that has them.
TokenRepeats counts_of(const Pass& pass) {
  const SharedPrompts& shared = pass.batch.shared_prompts;
  return {shared.exist() ? shared.first_copies : Tensor()};
}

}  // namespace

Experts::Experts(const ExpertsSpec& spec, const WeightScope& weights, StackScope& stack)
    : sizes_{spec.count, spec.chosen, spec.shared ? 1 : 0, stack.buffers.experts.layers + 1},
      layer_(stack.buffers.experts.layers),
      hidden_(stack.hidden),
      width_(spec.width),
      normalizes_(spec.normalizes),
      activation_(spec.activation),
      router_(weights, router_parts(spec), hidden_),
      gate_up_(spec, ExpertLinear::Kind::gate_up, weights, hidden_),
      down_(spec, ExpertLinear::Kind::down, weights, hidden_) {
  if (spec.shared) shared_.emplace(*spec.shared, weights, stack);
  stack.buffers.experts = sizes_;
  stack.buffers.need_scratch(std::max<int64_t>(2 * width_ * spec.chosen, spec.count + 1), width_ * spec.chosen);
}

Experts::Saved Experts::take_saved(TapeScope& tape) const {
  return {{tape.arena, sizes_, tape.dtype, tape.tokens, hidden_},
          tape.take(tape.dtype, 2 * width_ * sizes_.chosen),
          shared_ ? shared_->take_saved(tape) : Mlp::Saved()};
}

RouteOp Experts::route(const Routing& routing, int64_t tokens) const {
  return {logits_in(routing.logits, tokens, sizes_.count + sizes_.shared), routing.choices.of_tokens(tokens),
          routing.weights.slice_rows(0, tokens), normalizes_};
}

MixOp Experts::mix(const Routing& routing, const Tensor& output) const {
  return {routing.results.slice_rows(0, output.rows * sizes_.chosen),
          routing.shared_results.slice_rows(0, output.rows * sizes_.shared), routing.weights.slice_rows(0, output.rows),
          output};
}

void Experts::activate(const Pass& pass, const Tensor& gate_up, const Tensor& activated, bool is_backward) const {
  if (!activation_) return pass.kernels.experts().clamped_swiglu({gate_up, activated, is_backward});
  const ActivateOp op{gate_up, *activation_, /*gated=*/true, {}, activated};
  is_backward ? pass.training->kernels.activate_backward(op) : pass.kernels.activate(op);
}

void Experts::forward(const BranchCall& call, const Saved* saved) const {
  const Pass& pass = call.stack.pass;
  const int64_t tokens = call.residual.rows;
  const Routing& routing = saved != nullptr ? saved->routing : pass.scratch.routing;
  const RouteOp routed = route(routing, tokens);
  MixOp mixing = mix(routing, call.residual);
  mixing.accumulate = !call.replaces;

  BranchCall own = call;
  if (call.norm && (tokens > kMostTokensWithNorm || gate_up_.has_lora())) {
    own.input = pass.scratch.normed.slice_rows(0, tokens);
    own.norm.reset();
    pass.kernels.normalize({call.input, *call.norm, own.input});
  }
  if (shared_) {
    own.residual = mixing.shared_results;
    own.replaces = own.needs_result = true;
    shared_->forward(own, saved != nullptr ? &saved->shared : nullptr);
  }
  own.project_input(router_, {.output = routed.logits});
  pass.kernels.experts().route(routed);
  if (saved != nullptr)
    pass.kernels.experts().count_loads(
        {routed, counts_of(pass), pass.training->scratch.expert_loads.slice_rows(layer_, 1)});

  const Tensor activated = pass.scratch.mixed.reshaped(mixing.results.rows, width_);
  ExpertLinearOp first{.choices = routed.choices, .input = own.input, .norm = own.norm, .output = activated};
  if (saved == nullptr && activation_ && !gate_up_.has_lora()) {
    first.activation = *activation_;
    gate_up_.forward(pass, call.lease, first);
  } else {
    first.output = (saved != nullptr ? saved->gate_up : pass.scratch.projected).reshaped(activated.rows, 2 * width_);
    gate_up_.forward(pass, call.lease, first);
    activate(pass, first.output, activated, /*is_backward=*/false);
  }
  down_.forward(pass, call.lease,
                {.choices = routed.choices, .input = activated, .output = mixing.results, .is_second = true});
  if (call.needs_result) pass.kernels.experts().mix(mixing);
}

// Each saved tensor is replaced by its gradient. The results' room then takes the gradient of each pair's input.
void Experts::backward(const BranchBackward& call, const Saved& saved) const {
  const BranchCall& forward = call.forward;
  const Pass& pass = forward.stack.pass;
  ExpertKernels& kernels = pass.kernels.experts();
  const int64_t tokens = forward.residual.rows;
  const RouteOp routed = route(saved.routing, tokens);
  const MixOp mixing = mix(saved.routing, call.output_gradient());
  const Tensor weight_gradients = pass.scratch.routing.weights.slice_rows(0, tokens);
  kernels.mix_backward({mixing, weight_gradients});

  const Tensor& results = mixing.results;
  const Tensor activated = pass.scratch.mixed.reshaped(results.rows, width_);
  const Tensor gate_up = saved.gate_up.reshaped(results.rows, 2 * width_);
  down_.backward_to_input(pass, forward.lease, routed.choices, results, activated);
  activate(pass, gate_up, activated, /*is_backward=*/true);
  down_.backward_to_weights(pass, routed.choices, activated, results);
  gate_up_.backward_to_input(pass, forward.lease, routed.choices, gate_up, results);
  gate_up_.backward_to_weights(pass, routed.choices, forward.input, gate_up);
  kernels.mix({.results = results, .output = call.input_gradient, .accumulate = call.accumulate});

  BranchCall own = forward;
  const BranchBackward further{own, call.input_gradient, /*accumulate=*/true};
  const Tensor logit_gradient = pass.scratch.projected.reshaped(tokens, routed.logits.cols);
  kernels.route_backward(
      {routed, weight_gradients, counts_of(pass), pass.training->scratch.load_weights, logit_gradient});
  further.project_input(router_, logit_gradient);
  if (!shared_) return;
  own.residual = mixing.shared_results;
  shared_->backward(further, saved.shared);
}

}  // namespace partita
