#include "runtime/results.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runtime/text_metrics.h"

namespace partita {
namespace {

struct TokenCounts {
  int64_t source = 0;
  int64_t label = 0;
  int64_t generated = 0;
};

TokenCounts count_tokens(const Task& task, const Evaluation& evaluation) {
  TokenCounts counts;
  for (size_t index = 0; index < evaluation.rows.size(); ++index) {
    counts.source += std::ssize(task.dataset.examples[index].source);
    counts.label += count_labels(task.dataset.examples[index]);
    for (const Generated& sequence : evaluation.rows[index].sequences) counts.generated += std::ssize(sequence.tokens);
  }
  return counts;
}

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

Json describe(const Task& task, const Generated& sequence) {
  Json fields = Json::object();
  if (task.tokenizer) fields["prediction"] = task.tokenizer->decode(sequence.tokens);
  fields["finish_reason"] = finish_reason(sequence.state);
  if (task.generation->rules.strategy == Strategy::beam) fields["score"] = sequence.score;
  fields["token_ids"] = sequence.tokens;
  return fields;
}

Json score_predictions(const Task& task, const std::string& prefix, const Json& predictions) {
  std::vector<std::string> texts;
  std::vector<std::vector<std::string>> references;
  for (size_t index = 0; index < predictions.size(); ++index) {
    texts.push_back(predictions[index]["prediction"].get<std::string>());
    references.push_back(task.dataset.examples[index].references);
  }
  return score_texts(task.metrics, prefix, texts, references);
}

// `other` has the same keys as `largest`.
void keep_largest(Json& largest, const Json& other) {
  if (largest.is_number()) largest = std::max(largest, other);
  if (!largest.is_object()) return;
  for (const auto& item : other.items()) keep_largest(largest[item.key()], item.value());
}

Json describe_memory(const Footprint& footprint) {
  Json kinds = Json::object();
  for (const auto& [name, bytes] : {std::pair{"weights", footprint.weights},
                                    {"gathered_weights", footprint.gathered},
                                    {"gradients", footprint.gradients},
                                    {"optimizer", footprint.optimizer},
                                    {"training_activations", footprint.training},
                                    {"evaluation_activations", footprint.evaluation}}) {
    kinds[name] = {{"device", bytes.device}, {"host", bytes.host}, {"disk", bytes.disk}};
  }
  return kinds;
}

}  // namespace

Json list_predictions(const Task& task, const Evaluation& evaluation) {
  Json predictions = Json::array();
  for (size_t index = 0; task.generation && index < evaluation.rows.size(); ++index) {
    const Example& example = task.dataset.examples[index];
    const std::vector<Generated>& sequences = evaluation.rows[index].sequences;
    Json row{{"index", index}};
    if (example.input) row["input"] = *example.input;
    if (!example.references.empty()) {
      row["reference"] = example.references.size() == 1 ? Json(example.references.front()) : Json(example.references);
    }
    row.update(describe(task, sequences.front()));
    for (size_t i = 0; sequences.size() > 1 && i < sequences.size(); ++i)
      row["sequences"].push_back(describe(task, sequences[i]));
    predictions.push_back(std::move(row));
  }
  return predictions;
}

Json compute_metrics(const Task& task, const Evaluation& evaluation, const Json& predictions) {
  const TokenCounts tokens = count_tokens(task, evaluation);
  const auto samples = static_cast<double>(evaluation.rows.size());
  const std::string prefix = task.metric_prefix + "_";
  double loss = 0;
  double last_words = 0;
  for (const RowResult& row : evaluation.rows) {
    loss += row.loss;
    last_words += row.has_last_word ? 1 : 0;
  }

  Json metrics = Json::object();
  if (task.dataset.has_loss) {
    loss /= static_cast<double>(tokens.label);
    metrics[prefix + "loss"] = loss;
    if (!task.model->spec().encoder) metrics[prefix + "perplexity"] = std::exp(loss);
  }
  metrics[prefix + "samples"] = evaluation.rows.size();
  if (task.generation)
    metrics[prefix + "gen_len"] = static_cast<double>(tokens.generated) / samples / task.generation->returned;
  if (task.metrics.last_word) metrics[prefix + "last_word"] = last_words / samples;
  if (task.metrics.need_text()) metrics.update(score_predictions(task, prefix, predictions));
  metrics[prefix + "runtime"] = evaluation.seconds;
  metrics[prefix + "samples_per_second"] = samples / evaluation.seconds;
  return metrics;
}

void check_best_metric(const Task& task) {
  const std::optional<BestModelSettings>& best = task.engine.training.value().best;
  if (!best || task.dataset.examples.empty()) return;
  const Evaluation blank{{task.dataset.examples.size(), RowResult{.sequences = {Generated()}}}};
  const Json metrics = compute_metrics(task, blank, list_predictions(task, blank));
  if (metrics.value(best->metric, Json()).is_number()) return;
  std::vector<std::string> names;
  for (const auto& item : metrics.items()) {
    if (item.value().is_number()) names.push_back(item.key());
  }
  throw InputError("metric_for_best_model is {}, but evaluation gives only {}; text metrics need predict_with_generate",
                   best->metric, fmt::join(names, ", "));
}

Json report_runtime(World& world, const Engine& engine) {
  const EngineCounts engine_counts = engine.counts();
  const DecodeCounts& decoding = engine.decode_counts();
  const Layout& layout = engine.plan().layout;
  const Footprint& footprint = engine.plan().footprint;
  const TierBytes allocated = footprint.total();
  Json traces = Json::object();
  int64_t invalidations = 0;
  for (const auto& [mode, counts] : engine_counts.traces) {
    traces[std::string(name_of(mode))] = {
        {"recorded", counts.recorded}, {"replayed", counts.replayed}, {"invalidations", counts.invalidations}};
    invalidations += counts.invalidations;
  }

  Json report{{"ranks", world.placement().size},
              {"device", engine.device().kind()},
              {"device_name", engine.device().name()},
              {"dtype", name_of(layout.dtype)},
              {"batch_size", engine.plan().limits.sources},
              {"parameter_bytes", layout.model_bytes},
              {"shard_bytes", layout.owned_bytes},
              {"load_seconds", engine.load_seconds()},
              {"gathered_bytes", engine_counts.gathers.gathered_bytes},
              {"exchanged_bytes", engine_counts.gathers.exchanged_bytes},
              {"offloaded_host_bytes", allocated.host - footprint.evaluation.host},
              {"offloaded_disk_bytes", allocated.disk},
              {"peak_live_parameter_bytes", engine_counts.peak_live_bytes},
              {"peak_memory_bytes", engine.device().peak_memory_bytes()},
              {"memory_bytes", describe_memory(footprint)},
              {"trace_invalidations", invalidations},
              {"traces", traces},
              {"prefetch_misses", engine_counts.gathers.prefetch_misses},
              {"decoded_rows", decoding.rows},
              {"graphs", decoding.graphs},
              {"graph_capture_seconds", decoding.capture_seconds}};
  if (engine.plan().has(Phase::step)) {
    report["decode_strategy"] = name_of(engine.plan().decoding.strategy);
    report["decode_strategy_reason"] = engine.plan().decoding.reason;
  }
  for (const std::string& other : world.all_gather(report.dump())) keep_largest(report, Json::parse(other));
  return report;
}

Json report_work(const Task& task, const Evaluation& evaluation) {
  Json report;
  const TokenCounts tokens = count_tokens(task, evaluation);
  report["tokens"] = {{"source", tokens.source}, {"label", tokens.label}, {"generated", tokens.generated}};
  report["tokens_per_second"] = static_cast<double>(task.generation ? tokens.generated : tokens.source + tokens.label) /
                                (evaluation.seconds - evaluation.capture_seconds);
  report["truncated_sources"] = task.dataset.cut_sources;
  report["truncated_targets"] = task.dataset.cut_targets;
  report["skipped_rows"] = task.dataset.skipped_rows;
  return report;
}

Json report_work(const Task& task, const TrainingTotals& totals) {
  Json report;
  report["stage"] = task.engine.sharding.stage;
  report["skipped_steps"] = totals.skipped_steps;
  report["tokens"] = {{"trained", totals.tokens}};
  report["tokens_per_second"] = totals.tokens_per_second();
  report["truncated_sources"] = task.training_data.cut_sources;
  report["truncated_targets"] = task.training_data.cut_targets;
  report["skipped_rows"] = task.training_data.skipped_rows;
  return report;
}

}  // namespace partita
