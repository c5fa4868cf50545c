#include "runtime/job/loss_scaler.h"

#include <algorithm>

namespace partita {

LossScaler::LossScaler(Settings settings)
    : settings_(settings), scale_(settings.initial), hysteresis_(settings.hysteresis) {}

void LossScaler::update(bool overflowed) {
  const bool ends_window = clean_steps_ > 0 && clean_steps_ % settings_.window == 0;
  clean_steps_ = overflowed ? 0 : clean_steps_ + 1;
  overflows_ = overflowed ? overflows_ + 1 : 0;
  if (!settings_.is_dynamic) {
    is_exhausted_ = overflows_ >= kMostStaticOverflows;
  } else if (!overflowed) {
    if (ends_window || settings_.consecutive_hysteresis) hysteresis_ = settings_.hysteresis;
    if (ends_window) scale_ *= 2;
  } else if (hysteresis_ > 1) {
    --hysteresis_;
  } else {
    is_exhausted_ = scale_ == settings_.minimum;
    scale_ = std::max(scale_ / 2, settings_.minimum);
  }
}

Json LossScaler::state() const {
  return {{"dynamic", settings_.is_dynamic},
          {"scale", scale_},
          {"hysteresis", hysteresis_},
          {"clean_steps", clean_steps_},
          {"overflows", overflows_}};
}

void LossScaler::restore(const Json& state) {
  overflows_ = state.at("overflows").get<int64_t>();
  clean_steps_ = state.at("clean_steps").get<int64_t>();
  if (!settings_.is_dynamic || !state.at("dynamic").get<bool>()) return;
  scale_ = state.at("scale").get<double>();
  hysteresis_ = state.at("hysteresis").get<int64_t>();
}

}  // namespace partita
