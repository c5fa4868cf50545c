#pragma once

#include <string>
#include <vector>

#include "runtime/job/metric_names.h"

namespace partita {

// The metrics that compare texts, under keys that start with `prefix`. Each row has at least one reference.
// ROUGE and BLEU come with the name of their tokenizer, under rouge_tokenizer and bleu_tokenizer.
Json score_texts(const MetricNames& names, const std::string& prefix, const std::vector<std::string>& predictions,
                 const std::vector<std::vector<std::string>>& references);

// Whether the prediction is one of the references, apart from the white space around them.
bool matches_exactly(std::string_view prediction, const std::vector<std::string>& references);

}  // namespace partita
