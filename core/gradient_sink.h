#pragma once

#include "core/parameters.h"

namespace partita {

// Where backward leaves the gradients of weights. As with a ParameterSource, the model never learns where they lie.
class GradientSink {
 public:
  virtual ~GradientSink() = default;

  // The fp32 gradient, to add to, of a parameter that belongs to no unit. Empty if the parameter does not train.
  virtual Tensor replicated(ParameterId id) = 0;

  // Both add to a matrix of the one open unit, which they open if none is.
  virtual void add_weight_gradient(ParameterId weight, const Tensor& output_gradient, const Tensor& input) = 0;
  virtual void add_rows(ParameterId table, const EmbedBackwardOp& op) = 0;
  // Closes the unit, and may start a collective. A tied unit is finished once for each of its uses.
  virtual void finish(UnitId unit) = 0;
};

}  // namespace partita
