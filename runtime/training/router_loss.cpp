#include "runtime/training/router_loss.h"

#include <algorithm>
#include <numeric>

namespace partita {

void RouterLoss::add(const std::vector<ExpertLoad>& loads) {
  for (size_t i = 0; i < loads.size(); ++i) {
    sums_[i % experts()] += loads[i].tokens;
    sums_[experts() + i % experts()] += loads[i].probability;
  }
}

void RouterLoss::settle(World& world) {
  const std::vector<std::vector<double>> all = world.all_gather(sums_);
  std::ranges::fill(sums_, 0);
  for (const std::vector<double>& theirs : all) std::ranges::transform(sums_, theirs, sums_.begin(), std::plus<>());
  tokens_ = std::max(std::accumulate(sums_.begin(), sums_.begin() + std::ssize(sums_) / 2, 0.0) / chosen_, 1.0);
  is_settled_ = true;
}

double RouterLoss::slope_of(size_t expert) const {
  return static_cast<double>(experts()) * sums_[expert] / (tokens_ * tokens_);
}

double RouterLoss::value() const {
  double sum = 0;
  for (size_t expert = 0; expert < experts(); ++expert) sum += slope_of(expert) * sums_[experts() + expert];
  return sum;
}

std::vector<float> RouterLoss::load_weights(double scale) const {
  std::vector<float> weights(experts());
  for (size_t expert = 0; expert < experts(); ++expert)
    weights[expert] = static_cast<float>(scale * weight_ * slope_of(expert));
  return weights;
}

}  // namespace partita
