#include "runtime/job/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"

namespace partita {
namespace {

using Curve = LearningRate::Curve;
using Shape = LearningRate::Shape;

double between(double low, double high, double share) { return std::max(0.0, low + (high - low) * share); }

// From 1, through 0 after half a cycle.
double wave(double cycles) { return 0.5 * (1 + std::cos(2 * std::numbers::pi * cycles)); }

double warmed_share(Curve curve, double step, double steps) {
  if (curve == Curve::logarithm) return std::log(step + 1) / std::log(steps);
  if (curve == Curve::cosine) return 1 - wave(step / steps / 2);
  return curve == Curve::one_minus_sqrt ? 1 - std::sqrt(1 - step / steps) : step / steps;
}

// DeepSpeed's schedules stand at step -1 during the first update, and warm up for at least two steps.
double deepspeed_rate(const LearningRate& rate, double updates, double stated_warmup, double total) {
  const double warmup = stated_warmup == 0 ? 0 : std::max(2.0, stated_warmup);
  const double step = std::max(0.0, updates - 1);
  if (warmup > 0 && updates == 0 && rate.shape == Shape::deepspeed_cosine) return 0;
  if (step < warmup) return between(rate.start, rate.peak, warmed_share(rate.warmup_curve, step, warmup));
  if (rate.shape == Shape::deepspeed_constant) return rate.peak;
  const double span = std::max(1.0, total - warmup);
  if (rate.shape == Shape::deepspeed_linear) return between(rate.end, rate.peak, std::max(0.0, total - step) / span);
  return between(rate.end, rate.peak, wave(std::min(1.0, (updates - warmup) / span) / 2));
}

double stable_then_decayed_share(const LearningRate& rate, double since_warmup, double total_since_warmup) {
  const auto steps = static_cast<double>(rate.decay_steps);
  const double stable = rate.stable_steps ? static_cast<double>(*rate.stable_steps) : total_since_warmup - steps;
  if (since_warmup < stable) return 1;
  if (since_warmup >= stable + steps) return 0;
  const double progress = (since_warmup - stable) / steps;
  if (rate.decay_curve == Curve::cosine) return wave(rate.cycles * progress);
  return 1 - (rate.decay_curve == Curve::linear ? progress : std::sqrt(progress));
}

double decayed_share(const LearningRate& rate, double step, double warmup, double total) {
  const double span = std::max(1.0, total - warmup);
  const double progress = (step - warmup) / span;
  switch (rate.shape) {
    case Shape::linear:
    case Shape::polynomial:
      return std::pow(std::max(0.0, total - step) / span, rate.power);
    case Shape::cosine:
      return wave(rate.cycles * progress);
    case Shape::cosine_ahead:
      return wave(rate.cycles * (step - warmup + 1) / span);
    case Shape::cosine_with_restarts:
      return progress >= 1 ? 0 : wave(std::fmod(rate.cycles * progress, 1) / 2);
    case Shape::inverse_sqrt:
      return 1 / std::sqrt(1 + (step - warmup) / rate.timescale.value_or(warmup > 0 ? warmup : 10'000));
    case Shape::warmup_stable_decay:
      return stable_then_decayed_share(rate, step - warmup, total - warmup);
    default:
      return 1;
  }
}

}  // namespace

int64_t share_of_steps(double share, int64_t total_steps) {
  return static_cast<int64_t>(std::ceil(static_cast<double>(total_steps) * share));
}

double LearningRate::at(int64_t updates, int64_t total_steps) const {
  const auto step = static_cast<double>(updates);
  const auto total = static_cast<double>(total_steps);
  const auto warmup = static_cast<double>(warmup_steps > 0 ? warmup_steps : share_of_steps(warmup_share, total_steps));
  if (shape >= Shape::deepspeed_constant) return deepspeed_rate(*this, step, warmup, total);
  if (step >= warmup) return between(end, peak, decayed_share(*this, step, warmup, total));
  if (shape != Shape::cosine_ahead) return between(start, peak, warmed_share(warmup_curve, step, warmup));
  return between(start, peak, states_start ? step / std::max(1.0, warmup - 1) : (step + 1) / warmup);
}

void LearningRate::check(int64_t total_steps) const {
  for (const StatedSteps& count : stated) {
    const int64_t steps = share_of_steps(count.share, total_steps);
    if (steps == count.steps) continue;
    throw InputError("{}, but {}, which makes {} steps; make them agree, or write \"auto\"", count.in_config,
                     count.in_job, steps);
  }
}

}  // namespace partita
