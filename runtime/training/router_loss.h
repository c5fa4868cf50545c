#pragma once

#include <vector>

#include "comm/world.h"
#include "model/pass.h"

namespace partita {

// The auxiliary loss that spreads tokens over the experts, for one step:
//   the number of experts * the sum over them of (the share of tokens that choose it) * (its mean probability)
// Shares and means are over all layers, and all the step's tokens on all ranks.
class RouterLoss {
 public:
  RouterLoss(double weight, int experts, int chosen) : weight_(weight), chosen_(chosen), sums_(size_t{2} * experts) {}

  // Of one micro-batch, with each layer's experts in turn.
  void add(const std::vector<ExpertLoad>& loads);
  // Collective, after the step's last `add`.
  void settle(World& world);
  bool is_settled() const { return is_settled_; }

  double value() const;
  double weighted_value() const { return weight_ * value(); }
  // The derivatives of scale * weighted_value by each expert's summed probability.
  std::vector<float> load_weights(double scale) const;

 private:
  size_t experts() const { return sums_.size() / 2; }
  double slope_of(size_t expert) const;

  double weight_;
  int chosen_;
  std::vector<double> sums_;  // each expert's tokens, and then each one's probability
  double tokens_ = 0;         // counted once for each layer
  bool is_settled_ = false;
};

}  // namespace partita
