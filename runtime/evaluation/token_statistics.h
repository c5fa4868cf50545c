#pragma once

#include <algorithm>

#include "model/batch.h"

namespace partita {

// Sums over some labels, from which come TRL's mean_token_accuracy and entropy.
struct TokenStatistics {
  int64_t labels = 0;
  int64_t likeliest = 0;
  double entropy = 0;

  void add(const LabelScore& score) { add(TokenStatistics{1, score.is_likeliest() ? 1 : 0, score.entropy}); }
  void add(const TokenStatistics& other) {
    labels += other.labels;
    likeliest += other.likeliest;
    entropy += other.entropy;
  }
  // Both are 0 without labels.
  double accuracy() const { return mean(static_cast<double>(likeliest)); }
  double mean_entropy() const { return mean(entropy); }

 private:
  double mean(double sum) const { return sum / static_cast<double>(std::max<int64_t>(labels, 1)); }
};

}  // namespace partita
