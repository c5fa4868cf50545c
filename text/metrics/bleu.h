#pragma once

#include <string>
#include <vector>

#include "text/metrics/metric_tokenizers.h"

namespace partita {

// 0..100, as sacrebleu's corpus BLEU with mixed case and exponential smoothing. references[i] holds the one
// or more references of predictions[i]. An empty corpus scores 0.
double corpus_bleu(const std::vector<std::string>& predictions, const std::vector<std::vector<std::string>>& references,
                   BleuTokenizer tokenizer = BleuTokenizer::k13a);

}  // namespace partita
