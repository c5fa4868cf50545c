#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/metrics/metric_tokenizers.h"

namespace partita {

// F-measures in 0..1.
struct RougeScores {
  double rouge1, rouge2, rougeL, rougeLsum;
};

// As rouge-score's RougeScorer(use_stemmer=True); rougeLsum takes its sentences from split_sentences().
RougeScores rouge(std::string_view reference, std::string_view prediction,
                  RougeTokenizer tokenizer = RougeTokenizer::kDefault);

// As score_multi: each measure takes its own best reference. There must be at least one.
RougeScores rouge(const std::vector<std::string>& references, std::string_view prediction,
                  RougeTokenizer tokenizer = RougeTokenizer::kDefault);

}  // namespace partita
