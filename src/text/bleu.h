#pragma once

#include <string>
#include <vector>

namespace partita {

// 0..100, as sacrebleu's default corpus BLEU: 13a words, mixed case, exponential smoothing. references[i] holds the one
// or more references of predictions[i]. An empty corpus scores 0.
double corpus_bleu(const std::vector<std::string>& predictions,
                   const std::vector<std::vector<std::string>>& references);

}  // namespace partita
