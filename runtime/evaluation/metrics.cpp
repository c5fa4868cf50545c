#include "runtime/evaluation/metrics.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runtime/evaluation/text_metrics.h"

namespace partita {
namespace {

const char* finish_reason(RowState state) {
  switch (state) {
    case RowState::ended:
      return "eos";
    case RowState::stopped:
      return "stop";
    case RowState::timed_out:
      return "time";
    default:
      return "length";
  }
}

// How a row's line begins.
Json place_of_row(const EvalSet& set, size_t index) {
  const std::string& name = set.settings.set_name;
  return name.empty() ? Json{{"index", index}} : Json{{"set", name}, {"index", index}};
}

Json describe(const EvalSet& set, const ModelFolder& folder, const Generated& sequence) {
  Json fields = Json::object();
  if (folder.tokenizer) fields["prediction"] = folder.tokenizer->decode(sequence.tokens);
  fields["finish_reason"] = finish_reason(sequence.state);
  if (set.settings.generation->rules.strategy == Strategy::beam) fields["score"] = sequence.score;
  fields["token_ids"] = sequence.tokens;
  if (set.settings.generation->log_probability_temperature) fields["logprobs"] = sequence.log_probabilities;
  return fields;
}

Json score_predictions(const EvalSet& set, const std::string& prefix, const Json& predictions) {
  std::vector<std::string> texts;
  std::vector<std::vector<std::string>> references;
  for (size_t index = 0; index < predictions.size(); ++index) {
    texts.push_back(predictions[index]["prediction"].get<std::string>());
    references.push_back(set.data.examples[index].references);
  }
  return score_texts(set.settings.metrics, prefix, texts, references);
}

}  // namespace

TokenCounts count_tokens(const EvalSet& set, const Evaluation& evaluation) {
  TokenCounts counts;
  for (size_t index = 0; index < evaluation.rows.size(); ++index) {
    counts.source += std::ssize(set.data.examples[index].source);
    counts.label += count_labels(set.data.examples[index]);
    for (const Generated& sequence : evaluation.rows[index].sequences) counts.generated += std::ssize(sequence.tokens);
  }
  return counts;
}

Json list_predictions(const EvalSet& set, const ModelFolder& folder, const Evaluation& evaluation) {
  Json predictions = Json::array();
  for (size_t index = 0; set.settings.generation && index < evaluation.rows.size(); ++index) {
    const Example& example = set.data.examples[index];
    const std::vector<Generated>& sequences = evaluation.rows[index].sequences;
    Json row = place_of_row(set, index);
    if (example.input) row["input"] = *example.input;
    if (!example.references.empty()) {
      row["reference"] = example.references.size() == 1 ? Json(example.references.front()) : Json(example.references);
    }
    row.update(describe(set, folder, sequences.front()));
    for (size_t i = 0; sequences.size() > 1 && i < sequences.size(); ++i)
      row["sequences"].push_back(describe(set, folder, sequences[i]));
    predictions.push_back(std::move(row));
  }
  return predictions;
}

Json list_scores(const EvalSet& set, const Evaluation& evaluation) {
  Json scores;
  if (!set.settings.log_probability_temperature || !set.data.has_loss) return scores;
  for (const RowResult& row : evaluation.rows) {
    scores.push_back(place_of_row(set, scores.size()));
    scores.back()["logprobs"] = row.log_probabilities;
  }
  return scores;
}

Json list_hardest_rows(const EvalSet& set, const ModelFolder& folder, const Evaluation& evaluation) {
  constexpr size_t kMostRows = 50;
  const auto loss_of = [&](int64_t index) {
    const RowResult& row = evaluation.rows[index];
    return row.loss / static_cast<double>(std::max<int64_t>(count_labels(set.data.examples[index]), 1));
  };
  RowIndices order = first_rows(set.data.has_loss ? std::ssize(evaluation.rows) : 0);
  std::ranges::stable_sort(order, std::greater<>(), loss_of);
  order.resize(std::min(order.size(), kMostRows));
  const auto text_of = [&](TokenIds ids) {
    std::erase(ids, kIgnoredLabel);
    return folder.tokenizer ? Json(folder.tokenizer->decode(ids)) : Json(ids);
  };
  Json rows;
  for (const int64_t index : order) {
    const Example& example = set.data.examples[index];
    rows.push_back(place_of_row(set, index));
    rows.back().update(
        Json{{"input", example.input.value_or("")}, {"reference", text_of(example.labels)}, {"loss", loss_of(index)}});
  }
  return rows;
}

Json compute_metrics(const EvalSet& set, const ModelFolder& folder, const Evaluation& evaluation,
                     const Json& predictions) {
  const TokenCounts tokens = count_tokens(set, evaluation);
  const auto samples = static_cast<double>(evaluation.rows.size());
  const std::string prefix = set.settings.metric_prefix + "_";
  double loss = 0;
  double last_words = 0;
  TokenStatistics statistics;
  for (const RowResult& row : evaluation.rows) {
    loss += row.loss;
    statistics.add(row.tokens);
    last_words += row.has_last_word ? 1 : 0;
  }

  Json metrics = Json::object();
  if (set.data.has_loss) {
    loss /= static_cast<double>(tokens.label);
    metrics[prefix + "loss"] = loss;
    if (!folder.spec.encoder && !set.settings.loss.scales_by_probability)
      metrics[prefix + "perplexity"] = std::exp(loss);
    if (set.settings.measures_tokens) {
      metrics[prefix + "entropy"] = statistics.mean_entropy();
      metrics[prefix + "mean_token_accuracy"] = statistics.accuracy();
    }
  }
  metrics[prefix + "samples"] = evaluation.rows.size();
  if (set.settings.generation)
    metrics[prefix + "gen_len"] = static_cast<double>(tokens.generated) / samples / set.settings.generation->returned;
  if (set.settings.metrics.last_word) metrics[prefix + "last_word"] = last_words / samples;
  if (set.settings.metrics.need_text()) metrics.update(score_predictions(set, prefix, predictions));
  metrics[prefix + "runtime"] = evaluation.seconds;
  metrics[prefix + "samples_per_second"] = samples / evaluation.seconds;
  return metrics;
}

void check_best_metric(const EvalSets& sets, const ModelFolder& folder, const std::string& metric) {
  Json metrics = Json::object();
  for (const EvalSet* set : sets) {
    const Evaluation blank{{set->data.examples.size(), RowResult{.sequences = {Generated()}}}};
    metrics.update(compute_metrics(*set, folder, blank, list_predictions(*set, folder, blank)));
  }
  if (metrics.value(metric, Json()).is_number()) return;
  std::vector<std::string> names;
  for (const auto& item : metrics.items()) {
    if (item.value().is_number()) names.push_back(item.key());
  }
  throw InputError("metric_for_best_model is {}, but evaluation gives only {}; text metrics need predict_with_generate",
                   metric, fmt::join(names, ", "));
}

}  // namespace partita
