#include "runtime/job/metric_names.h"

#include <algorithm>

namespace partita {

std::optional<MetricNames> read_metric_names(const WordsKey& metrics) {
  if (!metrics) return std::nullopt;
  const auto has = [names = metrics.value()](std::string_view name) { return std::ranges::count(names, name) > 0; };
  return MetricNames{has("rouge"), has("bleu"), has("exact_match"), has("last_word")};
}

bool should_fall(std::string_view metric) { return metric.ends_with("loss") || metric.ends_with("perplexity"); }

}  // namespace partita
