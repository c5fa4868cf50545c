#include "runtime/evaluation/text_metrics.h"

#include <algorithm>

#include "text/metrics/bleu.h"
#include "text/metrics/rouge.h"
#include "text/unicode.h"

namespace partita {
namespace {

std::string_view trimmed(std::string_view text) { return trim_end(trim_start(text)); }

}  // namespace

bool matches_exactly(std::string_view prediction, const std::vector<std::string>& references) {
  return std::ranges::count(references, trimmed(prediction), trimmed) > 0;
}

Json score_texts(const MetricNames& names, const std::string& prefix, const std::vector<std::string>& predictions,
                 const std::vector<std::vector<std::string>>& references) {
  const auto count = static_cast<double>(predictions.size());
  const MetricTokenizers tokenizers = choose_metric_tokenizers(references, names.language);
  Json metrics = Json::object();
  if (names.rouge) {
    RougeScores sums{};
    for (size_t row = 0; row < predictions.size(); ++row) {
      const RougeScores scores = rouge(references[row], predictions[row], tokenizers.rouge);
      sums = {sums.rouge1 + scores.rouge1, sums.rouge2 + scores.rouge2, sums.rougeL + scores.rougeL,
              sums.rougeLsum + scores.rougeLsum};
    }
    metrics[prefix + "rouge1"] = 100 * sums.rouge1 / count;
    metrics[prefix + "rouge2"] = 100 * sums.rouge2 / count;
    metrics[prefix + "rougeL"] = 100 * sums.rougeL / count;
    metrics[prefix + "rougeLsum"] = 100 * sums.rougeLsum / count;
    metrics[prefix + "rouge_tokenizer"] = name_of(tokenizers.rouge);
  }
  if (names.bleu) {
    metrics[prefix + "bleu"] = corpus_bleu(predictions, references, tokenizers.bleu);
    metrics[prefix + "bleu_tokenizer"] = name_of(tokenizers.bleu);
  }
  if (names.exact_match) {
    double matches = 0;
    for (size_t row = 0; row < predictions.size(); ++row)
      matches += matches_exactly(predictions[row], references[row]) ? 1 : 0;
    metrics[prefix + "exact_match"] = matches / count;
  }
  return metrics;
}

}  // namespace partita
