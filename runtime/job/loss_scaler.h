#pragma once

#include <cstdint>

#include "io/json.h"

namespace partita {

// The factor on the loss that keeps fp16 gradients from vanishing, static or dynamic as in DeepSpeed.
class LossScaler {
 public:
  struct Settings {
    double initial = 1;
    bool is_dynamic = false;              // the rest matters only if it is
    int64_t window = 1000;                // the scale doubles after this many steps without overflow
    int64_t hysteresis = 2;               // it halves from this overflow on, counted since it last doubled
    bool consecutive_hysteresis = false;  // counted since the last step without overflow instead
    double minimum = 1;
  };

  // In a row. A static scale is then taken to be hopeless.
  static constexpr int64_t kMostStaticOverflows = 10;

  explicit LossScaler(Settings settings);

  double scale() const { return scale_; }
  // Once a step, whether it was skipped or not.
  void update(bool overflowed);
  // Skipping further steps cannot help.
  bool is_exhausted() const { return is_exhausted_; }

  Json state() const;
  // Only a dynamic scale carries over, and only to a dynamic scaler: a resumed run may have another precision.
  void restore(const Json& state);

 private:
  Settings settings_;
  double scale_;
  int64_t hysteresis_;
  int64_t clean_steps_ = 0;  // in a row, like the overflows
  int64_t overflows_ = 0;
  bool is_exhausted_ = false;
};

}  // namespace partita
