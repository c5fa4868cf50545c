#pragma once

#include "kernels/expert_ops.h"

namespace partita {

// The part of a device's Kernels that serves mixtures of experts, with the same promises. No operation makes the host
// wait, so all can be captured in a graph.
class ExpertKernels {
 public:
  virtual ~ExpertKernels() = default;

  // It also sorts the choices.
  void route(const RouteOp& op) {
    if (op.logits.empty()) return;
    run_route(op);
    run_sort(op.choices);
  }
  // Fills in `order` and `offsets`, which only these kernels read.
  void sort(const ExpertChoices& choices) {
    if (!choices.experts.empty()) run_sort(choices);
  }
  void mix(const MixOp& op) {
    if (!op.output.empty()) run_mix(op);
  }
  void join(const ExpertJoinOp& op) {
    if (!op.output.empty()) run_join(op);
  }
  void clamped_swiglu(const ClampedSwigluOp& op) {
    if (!op.activated.empty()) run_clamped_swiglu(op);
  }

  // For training.
  void count_loads(const ExpertLoadsOp& op) {
    if (!op.route.logits.empty()) run_count_loads(op);
  }
  void mix_backward(const MixBackwardOp& op) {
    if (!op.forward.output.empty()) run_mix_backward(op);
  }
  void route_backward(const RouteBackwardOp& op) {
    if (!op.logit_gradient.empty()) run_route_backward(op);
  }
  void add_gradient(const ExpertGradientOp& op) {
    if (!op.left.empty() && !op.sums.empty()) run_add_gradient(op);
  }
  // Adds the rows of `input`, T [pairs, n], to their experts' parts of `sums`: fp32 [1, count * n].
  void sum_rows(const ExpertChoices& choices, const Tensor& input, const Tensor& sums) {
    if (!input.empty() && !sums.empty()) run_sum_rows(choices, input, sums);
  }

 private:
  friend class Kernels;

  // The whole operation in one kernel, if the back end has one for this shape.
  virtual bool run_fused_linear(const Tensor& /*stack*/, const ExpertLinearOp& /*op*/) { return false; }
  // An operation with no norm and no activation.
  virtual void run_linear(const Tensor& stack, const ExpertLinearOp& op) = 0;
  virtual void run_route(const RouteOp& op) = 0;
  virtual void run_sort(const ExpertChoices& choices) = 0;
  virtual void run_mix(const MixOp& op) = 0;
  virtual void run_join(const ExpertJoinOp& op) = 0;
  virtual void run_clamped_swiglu(const ClampedSwigluOp& op) = 0;
  virtual void run_count_loads(const ExpertLoadsOp& op) = 0;
  virtual void run_mix_backward(const MixBackwardOp& op) = 0;
  virtual void run_route_backward(const RouteBackwardOp& op) = 0;
  virtual void run_add_gradient(const ExpertGradientOp& op) = 0;
  virtual void run_sum_rows(const ExpertChoices& choices, const Tensor& input, const Tensor& sums) = 0;
};

}  // namespace partita
