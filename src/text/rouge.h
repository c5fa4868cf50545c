#pragma once

#include <string_view>

namespace partita {

// F-measures in 0..1.
struct RougeScores {
  double rouge1, rouge2, rougeL, rougeLsum;
};

// As rouge-score's RougeScorer(use_stemmer=True); rougeLsum takes its sentences from split_sentences().
RougeScores rouge(std::string_view reference, std::string_view prediction);

}  // namespace partita
