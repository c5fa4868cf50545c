#include "model/weights.h"

namespace partita {

Linear::Linear(const Scope& scope, const std::vector<Part>& parts, int64_t inputs) {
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
}

void Linear::apply(const Pass& pass, const Lease& lease, LinearOp op) const {
  op.bias = pass.vector(bias_);
  op.norm_scratch = pass.workspace->normed;
  op.product_scratch = pass.workspace->expanded;
  lease.linear(weight_, op);
}

void Linear::backward_to_weights(const Pass& pass, const Tensor& input, const Tensor& output_gradient) const {
  pass.training->gradients.add_product(weight_, output_gradient, input);
  if (bias_) pass.training->kernels.sum_rows(output_gradient, pass.vector_gradient(bias_));
}

void Projection::backward(const Pass& pass, const Tensor& input, const Tensor& output_gradient,
                          const Tensor& input_gradient) const {
  linear_.backward(pass, Lease(pass.parameters, unit_), input,
                   {pass.training->narrowed(output_gradient), input_gradient});
  pass.training->gradients.finish(unit_);
}

NormLayer::NormLayer(TableBuilder& table, const std::string& prefix, const std::optional<NormSpec>& spec, int64_t width,
                     float scale)
    : scale_(scale) {
  if (!spec) return;
  kind_ = spec->kind;
  epsilon_ = spec->epsilon;
  if (!spec->has_weight) return;
  weight_ = table.add_vector(prefix + spec->name + ".weight", width);
  if (kind_ == NormKind::layer) bias_ = table.add_vector(prefix + spec->name + ".bias", width);
}

void NormLayer::backward(const Pass& pass, NormBackwardOp op) const {
  op.norm = bind(pass);
  op.weight_gradient = weight_gradient(pass);
  op.bias_gradient = pass.vector_gradient(bias_);
  pass.training->kernels.normalize_backward(op);
}

}  // namespace partita
