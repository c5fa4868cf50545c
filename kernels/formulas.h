#pragma once

#include <cmath>

#include "kernels/search/team.h"
#include "kernels/training_ops.h"

// Arithmetic on single values, which both back ends compile.
namespace partita {

// The activation x * sigmoid(x * (linear + cubic * x^2)).
struct SigmoidGate {
  float linear;
  float cubic;

  // Of silu or gelu_tanh. (1 + tanh(u)) / 2 = sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3).
  static constexpr SigmoidGate of(Activation activation) {
    constexpr float kGeluSlope = 1.5957691216057308F;
    return activation == Activation::silu ? SigmoidGate{1, 0} : SigmoidGate{kGeluSlope, kGeluSlope * 0.044715F};
  }
};

// Of the standard normal distribution.
PARTITA_ON_DEVICE inline float normal_density(float x) { return 0.3989422804014327F * expf(-0.5F * x * x); }

// A logit's gradient is gain * exp(logit - maximum) - everywhere, less `at_label` for the label's.
struct LogitSlopes {
  constexpr LogitSlopes(const LabelWeight& label, const LogitSummary& summary, int64_t vocabulary)
      : gain(label.weight / summary.sum),
        everywhere(label.weight * label.smoothing / static_cast<float>(vocabulary)),
        at_label(label.weight * (1 - label.smoothing)) {}

  float gain;
  float everywhere;
  float at_label;
};

// What an AdamOp does to each weight.
class AdamRule {
 public:
  explicit AdamRule(const AdamOp& op)
      : gradient_scale_(op.gradient_scale),
        coupled_decay_(op.decoupled ? 0 : op.weight_decay),
        shrink_(op.decoupled ? static_cast<float>(1 - double{op.rate} * op.weight_decay) : 1),
        beta1_(op.beta1),
        beta2_(op.beta2),
        beta1_complement_(op.beta1_complement),
        beta2_complement_(op.beta2_complement),
        epsilon_(op.epsilon),
        step_size_(op.rate / op.first_correction),
        root_gain_(static_cast<float>(1 / std::sqrt(double{op.second_correction}))) {}

  PARTITA_ON_DEVICE void step(float gradient, float& master, float& first_moment, float& second_moment) const {
    const float slope = gradient * gradient_scale_ + coupled_decay_ * master;
    first_moment = beta1_ * first_moment + beta1_complement_ * slope;
    second_moment = beta2_ * second_moment + beta2_complement_ * slope * slope;
    master = master * shrink_ - step_size_ * first_moment / (sqrtf(second_moment) * root_gain_ + epsilon_);
  }

 private:
  float gradient_scale_;
  float coupled_decay_;
  float shrink_;
  float beta1_;
  float beta2_;
  float beta1_complement_;
  float beta2_complement_;
  float epsilon_;
  float step_size_;
  float root_gain_;
};

}  // namespace partita
