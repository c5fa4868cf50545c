#pragma once

#include "core/parameters.h"

namespace partita {

// Where the squares of scale * a gradient are added up.
struct Squares {
  Tensor partial_sums;  // fp32 [1, TrainingKernels::kPartialSums], or empty
  float scale = 1;
};

struct MatrixGradient {
  Tensor sums;              // fp32, of the matrix's shape; empty if the matrix is frozen
  bool has_values = false;  // to be added to, and not replaced
  Squares squares;          // if it has those, the caller adds the squares of the finished sums
};

// Where backward leaves the gradients of weights. As with a ParameterSource, the model never learns where they lie.
class GradientSink {
 public:
  virtual ~GradientSink() = default;

  // The fp32 gradient, to add to, of a parameter that belongs to no unit. Empty if the parameter does not train.
  virtual Tensor replicated(ParameterId id) = 0;

  // Both are for a matrix of the one open unit, which they open if none is. The first one's caller writes all of it.
  // With `can_square`, that caller is the matrix's last before `finish`.
  virtual MatrixGradient open_matrix(ParameterId weight, bool can_square) = 0;
  virtual void add_rows(ParameterId table, const EmbedBackwardOp& op) = 0;
  // Closes the unit, and may start a collective. A tied unit is finished once for each of its uses.
  virtual void finish(UnitId unit) = 0;
};

}  // namespace partita
