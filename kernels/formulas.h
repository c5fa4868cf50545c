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

// A SwiGLU whose gate and up are clamped, with its derivatives by the gate and by up.
struct ClampedSwiglu {
  PARTITA_ON_DEVICE ClampedSwiglu(float gate, float up) {
    constexpr float kLimit = 7;
    constexpr float kSlope = 1.702F;
    const float low = gate > kLimit ? kLimit : gate;
    const float factor = (up > kLimit ? kLimit : up < -kLimit ? -kLimit : up) + 1;
    const float sigmoid = 1 / (1 + expf(-kSlope * low));
    value = low * sigmoid * factor;
    by_gate = gate > kLimit ? 0 : factor * sigmoid * (1 + kSlope * low * (1 - sigmoid));
    by_up = fabsf(up) > kLimit ? 0 : low * sigmoid;
  }

  float value;
  float by_gate;
  float by_up;
};

// Of two logits, the one with the larger key is chosen first. Every bit pattern has its place, NaNs too.
constexpr int32_t choice_key(float logit) {
  const auto bits = std::bit_cast<int32_t>(logit);
  return bits < 0 ? bits ^ 0x7FFFFFFF : bits;
}

// The derivative of limit * tanh(x / limit), from that result.
constexpr float slope_of_cap(float result, float limit) { return 1 - (result / limit) * (result / limit); }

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
