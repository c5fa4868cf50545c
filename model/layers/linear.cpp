#include "model/layers/linear.h"

namespace partita {

Linear::Linear(const WeightScope& scope, const std::vector<LinearPart>& parts, int64_t inputs) {
  std::vector<Piece> weights;
  std::vector<Piece> biases;
  for (const auto& [module, outputs, first, count] : parts) {
    const std::string name = scope.prefix + module.name;
    weights.push_back({name + ".weight",
                       module.transposed ? std::vector{inputs, outputs} : std::vector{outputs, inputs}, first, count,
                       module.transposed});
    if (module.has_bias) biases.push_back({name + ".bias", {outputs}, first, count});
  }
  weight_ = scope.table.add(std::move(weights), inputs, scope.unit);
  if (!biases.empty()) bias_ = scope.table.add(std::move(biases), 1, std::nullopt);
  lora_ = Lora::declare(scope, parts, inputs);
}

void Linear::forward(const Pass& pass, const Lease& lease, LinearOp op) const {
  op.bias = pass.vector(bias_);
  op.norm_scratch = pass.scratch.normed;
  op.matmul_scratch = pass.scratch.projected;
  if (lora_) lora_->extend(pass, op);
  lease.linear(weight_, op);
}

// LoRA's part comes first, so that the long matmul hides the reading of it.
void Linear::backward_to_input(const Pass& pass, const Lease& lease, LinearBackwardOp op) const {
  if (lora_) lora_->backward_to_input(pass, op);
  op.accumulate |= lora_.has_value();
  lease.linear_backward(weight_, op);
}

void Linear::backward_to_weights(const Pass& pass, const Tensor& input, const Tensor& output_gradient) const {
  pass.training->add_weight_gradient(weight_, output_gradient, input, !pass.has_later_rows);
  if (const Tensor sums = pass.vector_gradient(bias_); !sums.empty())
    pass.training->kernels.sum_rows(output_gradient, sums);
  if (lora_) lora_->backward_to_a(pass, input);
}

void Projection::backward(const Pass& pass, const Tensor& input, const Tensor& output_gradient,
                          const Tensor& input_gradient) const {
  linear_.backward(pass, Lease(pass.parameters, unit_), input,
                   {pass.training->for_matmul(output_gradient), input_gradient});
  pass.training->gradients->finish(unit_);
}

}  // namespace partita
