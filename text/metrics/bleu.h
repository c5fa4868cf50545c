#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "text/metrics/metric_tokenizers.h"

namespace partita {

// The counts that BLEU is computed from. Those of a corpus are the sums of its rows'.
struct BleuCounts {
  static constexpr size_t kLongestNgram = 4;

  // There is at least one reference.
  void add(std::string_view prediction, const std::vector<std::string>& references, BleuTokenizer tokenizer);
  double score() const;

  std::array<int64_t, kLongestNgram> predicted{}, matched{};  // n-grams, by their length
  int64_t reference_length = 0;
};

// 0..100, as sacrebleu's corpus BLEU with mixed case and exponential smoothing. references[i] holds the one
// or more references of predictions[i]. An empty corpus scores 0.
double corpus_bleu(const std::vector<std::string>& predictions, const std::vector<std::vector<std::string>>& references,
                   BleuTokenizer tokenizer = BleuTokenizer::k13a);

}  // namespace partita
