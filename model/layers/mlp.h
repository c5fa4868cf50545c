#pragma once

#include "model/layers/branch.h"

namespace partita {

class Mlp {
 public:
  // The activations are cheap, so backward computes them again.
  struct Saved {
    Tensor gate_up;  // T [tokens, width], or twice as wide with a gate
  };

  Mlp(const MlpSpec& spec, const WeightScope& weights, StackScope& stack);
  Saved take_saved(TapeScope& tape) const { return {tape.take(tape.dtype, gate_up_width())}; }
  void forward(const BranchCall& call, const Saved* saved) const;
  void backward(const BranchBackward& call, const Saved& saved) const;

 private:
  int64_t gate_up_width() const { return gated_ ? 2 * width_ : width_; }
  Tensor activated(const BranchCall& call) const;
  ActivateOp activation(const BranchCall& call, const Saved& saved) const;

  int64_t width_;
  Activation activation_;
  bool gated_;
  Linear gate_up_;
  Linear down_;
  Dropout dropout_;
};

}  // namespace partita
