#pragma once

#include "model/layers/branch.h"

namespace partita {

class Mlp {
 public:
  // The activations are cheap, so backward computes them again.
  struct Saved {
    // T [tokens, width], or twice as wide with a gate. If it has too few rows, backward computes each chunk's again.
    Tensor gate_up;
  };

  Mlp(const MlpSpec& spec, const WeightScope& weights, StackScope& stack);
  Saved take_saved(TapeScope& tape) const;
  void forward(const BranchCall& call, const Saved* saved) const;
  void backward(const BranchBackward& call, const Saved& saved) const;

 private:
  int64_t gate_up_width() const { return gated_ ? 2 * width_ : width_; }
  // All but its gate_up.
  ActivateOp activation(const BranchCall& chunk) const;

  int64_t width_;
  Activation activation_;
  bool gated_;
  Linear gate_up_;
  Linear down_;
  Dropout dropout_;
};

}  // namespace partita
