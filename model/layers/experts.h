#pragma once

#include "model/layers/expert_linear.h"
#include "model/layers/mlp.h"

namespace partita {

// A mixture of experts. Every token goes through all the experts that it chooses, however many others choose them, so
// its result does not depend on its batch.
class Experts {
 public:
  struct Saved {
    Routing routing;
    Tensor gate_up;  // T [pairs, 2 * width]
    Mlp::Saved shared;
  };

  Experts(const ExpertsSpec& spec, const WeightScope& weights, StackScope& stack);

  Saved take_saved(TapeScope& tape) const;
  void forward(const BranchCall& call, const Saved* saved) const;
  void backward(const BranchBackward& call, const Saved& saved) const;

 private:
  RouteOp route(const Routing& routing, int64_t tokens) const;
  MixOp mix(const Routing& routing, const Tensor& output) const;
  void activate(const Pass& pass, const Tensor& gate_up, const Tensor& activated, bool is_backward) const;

  ExpertNeeds sizes_;
  int layer_;  // among those with experts
  int64_t hidden_;
  int64_t width_;
  bool normalizes_;
  std::optional<Activation> activation_;
  Linear router_;  // with the shared expert's gate as its last row
  ExpertLinear gate_up_;
  ExpertLinear down_;
  std::optional<Mlp> shared_;
};

}  // namespace partita
