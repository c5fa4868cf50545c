#include "runtime/training/objective.h"

#include "runtime/data/dataset.h"
#include "runtime/evaluation/cross_entropy.h"

namespace partita {

int64_t CrossEntropy::count(const Example& row) const { return count_labels(row); }

WeightedLabels CrossEntropy::weigh(std::span<const Example* const> /*rows*/, std::span<const LabelScore> scores) const {
  WeightedLabels labels;
  labels.weights.reserve(scores.size());
  for (const LabelScore& score : scores) {
    labels.loss += cross_entropy(score, loss_);
    labels.weights.push_back({static_cast<float>(label_weight(score, loss_)), static_cast<float>(loss_.smoothing)});
  }
  return labels;
}

}  // namespace partita
