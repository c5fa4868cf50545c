#include "runtime/job/metric_names.h"

namespace partita {

std::optional<MetricNames> read_metric_names(const Setting& metrics) {
  if (!metrics) return std::nullopt;
  MetricNames names;
  for (const std::string& text : metrics.texts()) {
    for (const std::string_view word : split_words(text)) {
      const Settings one({{metrics.key(), word}}, metrics.origin());
      const auto name = Setting(one, metrics.key()).choice({"rouge", "bleu", "exact_match", "last_word"});
      names.rouge |= name == "rouge";
      names.bleu |= name == "bleu";
      names.exact_match |= name == "exact_match";
      names.last_word |= name == "last_word";
    }
  }
  return names;
}

bool should_fall(std::string_view metric) { return metric.ends_with("loss") || metric.ends_with("perplexity"); }

}  // namespace partita
