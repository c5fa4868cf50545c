#pragma once

#include "kernels/cpu/scratch.h"
#include "kernels/ops.h"

namespace partita::cpu {

// A norm whose vectors are in fp32. Each method takes fp32 rows, and works in place.
class WideNorm {
 public:
  explicit WideNorm(const Norm& norm);

  void apply(const Tensor& row) const;
  // Turns the output's `gradient` into the input's, and adds to the weight's. `input` is overwritten.
  void backward(const Tensor& input, float* gradient, float* weight_gradient) const;

 private:
  // Takes a layer norm's mean away, and returns the root of the mean square plus epsilon.
  float center(const Tensor& row) const;
  void scale_only(float* values, int64_t count) const;

  Norm norm_;
  Scratch weight_;
  Scratch bias_;
};

}  // namespace partita::cpu
