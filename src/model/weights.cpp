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

NormLayer::NormLayer(TableBuilder& table, const std::string& prefix, const std::optional<NormSpec>& spec,
                     int64_t width) {
  if (!spec) return;
  kind_ = spec->kind;
  epsilon_ = spec->epsilon;
  if (!spec->has_weight) return;
  weight_ = table.add_vector(prefix + spec->name + ".weight", width);
  if (kind_ == NormKind::layer) bias_ = table.add_vector(prefix + spec->name + ".bias", width);
}

}  // namespace partita
