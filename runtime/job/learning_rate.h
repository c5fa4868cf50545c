#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace partita {

// A learning-rate schedule. It has no state: the number of updates made says where it stands.
struct LearningRate {
  enum class Shape {
    // transformers'
    constant,
    linear,
    cosine,
    cosine_ahead,  // cosine_warmup_with_min_lr, which runs one step ahead
    cosine_with_restarts,
    polynomial,
    inverse_sqrt,
    warmup_stable_decay,
    // DeepSpeed's WarmupLR, WarmupDecayLR and WarmupCosineLR
    deepspeed_constant,
    deepspeed_linear,
    deepspeed_cosine,
  };
  enum class Curve { linear, logarithm, cosine, one_minus_sqrt };

  // A number of steps in the DeepSpeed config, which the job gives as a share of all the steps.
  struct StatedSteps {
    int64_t steps = 0;
    double share = 1;
    std::string in_config;  // each as an error quotes it
    std::string in_job;
  };

  Shape shape = Shape::linear;
  double peak = 0;
  double start = 0;  // of the warm-up
  double end = 0;    // of the decay
  int64_t warmup_steps = 0;
  double warmup_share = 0;  // of all the steps, if warmup_steps is 0
  Curve warmup_curve = Curve::linear;

  double cycles = 0.5;                  // the cosines
  double power = 1;                     // polynomial
  std::optional<double> timescale;      // inverse_sqrt
  bool states_start = false;            // cosine_ahead; otherwise it starts at its first increment
  std::optional<int64_t> stable_steps;  // warmup_stable_decay, like the next two
  int64_t decay_steps = 0;
  Curve decay_curve = Curve::cosine;

  std::vector<StatedSteps> stated;

  // The rate of the update that follows `updates` earlier ones. A step that is skipped for overflow is no update.
  double at(int64_t updates, int64_t total_steps) const;
  bool is_deepspeeds() const {
    return shape == Shape::deepspeed_constant || shape == Shape::deepspeed_linear || shape == Shape::deepspeed_cosine;
  }
  // Whether lr_scheduler_kwargs shapes it.
  bool has_options() const { return !is_deepspeeds() && shape != Shape::constant && shape != Shape::linear; }
  bool needs_total_steps() const {
    return warmup_share > 0 ||
           (shape != Shape::constant && shape != Shape::inverse_sqrt && shape != Shape::deepspeed_constant);
  }
  // Throws InputError if the DeepSpeed config states a number of steps that contradicts the job's.
  void check(int64_t total_steps) const;
};

// Rounded up, as by transformers.
int64_t share_of_steps(double share, int64_t total_steps);

}  // namespace partita
