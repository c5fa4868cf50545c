#include "runtime/training/objective.h"

#include "runtime/data/dataset.h"
#include "runtime/evaluation/cross_entropy.h"

namespace partita {

int64_t CrossEntropy::count(const Example& row) const { return count_labels(row); }

WeightedLabels CrossEntropy::weigh(std::span<const Example* const> /*rows*/, std::span<const LabelScore> scores) const {
  WeightedLabels labels{.weights = std::vector<LabelWeight>(scores.size(), {1, static_cast<float>(smoothing_)})};
  for (const LabelScore& score : scores) labels.loss += cross_entropy(score, smoothing_);
  return labels;
}

}  // namespace partita
