#include "model/layers/norm.h"

namespace partita {

NormLayer::NormLayer(TableBuilder& table, const std::string& prefix, const std::optional<NormSpec>& spec, int64_t width,
                     float scale)
    : scale_(scale) {
  if (!spec) return;
  kind_ = spec->kind;
  epsilon_ = spec->epsilon;
  offset_ = spec->offset;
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
