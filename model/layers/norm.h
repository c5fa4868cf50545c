#pragma once

#include <optional>
#include <string>

#include "model/pass.h"
#include "model/table_builder.h"

namespace partita {

// An RMS or layer norm, whose weights every rank holds whole. Without a spec, it only scales its input and casts it to
// T.
class NormLayer {
 public:
  NormLayer(TableBuilder& table, const std::string& prefix, const std::optional<NormSpec>& spec, int64_t width,
            float scale = 1);

  // For a NormOp, or for a LinearOp that fuses it.
  Norm bind(const Pass& pass) const {
    return {kind_, pass.vector(weight_), pass.vector(bias_), epsilon_, scale_, offset_};
  }
  // Fills in the operation's norm, and the gradients of the norm's vectors.
  void backward(const Pass& pass, NormBackwardOp op) const;
  Tensor weight_gradient(const Pass& pass) const { return pass.vector_gradient(weight_); }
  bool exists() const { return kind_ != NormKind::none; }
  bool changes_values() const { return exists() || scale_ != 1; }

 private:
  NormKind kind_ = NormKind::none;
  float epsilon_ = 0;
  float scale_;
  float offset_ = 0;
  std::optional<ParameterId> weight_;
  std::optional<ParameterId> bias_;
};

}  // namespace partita
