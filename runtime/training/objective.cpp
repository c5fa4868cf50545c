#include "runtime/training/objective.h"

#include "runtime/data/dataset.h"
#include "runtime/evaluation/cross_entropy.h"

namespace partita {

int64_t CrossEntropy::count(const Example& row) const { return count_labels(row); }

WeightedLabels CrossEntropy::weigh(std::span<const ScoredRow> rows) {
  WeightedLabels labels;
  for (const ScoredRow& row : rows) {
    TokenStatistics statistics;
    for (const LabelScore& score : row.scores) {
      labels.loss += cross_entropy(score, loss_);
      labels.weights.push_back({static_cast<float>(label_weight(score, loss_)), static_cast<float>(loss_.smoothing)});
      statistics.add(score);
    }
    statistics_.add(row.place, statistics);
  }
  return labels;
}

Measures CrossEntropy::measure(World& world, const std::vector<Pack>& packs, int64_t round) {
  const std::vector<TokenStatistics> rows = statistics_.gather(world, packs.back().first + packs.back().size);
  std::vector<TokenStatistics> rounds(ceil_div(std::ssize(packs), round));
  for (int64_t i = 0; i < std::ssize(packs); ++i) {
    for (const TokenStatistics& row : std::span(rows).subspan(packs[i].first, packs[i].size))
      rounds[i / round].add(row);
  }
  Measures measures;
  for (const TokenStatistics& each : rounds) {
    measures.add("entropy", each.mean_entropy());
    measures.add("mean_token_accuracy", each.accuracy());
  }
  return measures;
}

WeightedLabels TokenWeights::weigh(std::span<const ScoredRow> rows) {
  WeightedLabels labels;
  for (const auto& [place, example, scores] : rows) {
    auto score = scores.begin();
    for (size_t i = 0; i < example->labels.size(); ++i) {
      if (example->labels[i] == kIgnoredLabel) continue;
      labels.loss -= double{example->token_weights[i]} * (score++)->token_log_probability;
      labels.weights.push_back({example->token_weights[i]});
    }
  }
  return labels;
}

}  // namespace partita
