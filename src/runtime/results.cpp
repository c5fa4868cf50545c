#include "runtime/results.h"

#include <algorithm>

#include "text/rouge.h"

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
    counts.generated += std::ssize(evaluation.rows[index].generated.tokens);
  }
  return counts;
}

void add_rouge(const Json& predictions, Json& metrics) {
  RougeScores sums{};
  for (const Json& row : predictions) {
    const RougeScores scores = rouge(row["reference"].get<std::string>(), row["prediction"].get<std::string>());
    sums = {sums.rouge1 + scores.rouge1, sums.rouge2 + scores.rouge2, sums.rougeL + scores.rougeL,
            sums.rougeLsum + scores.rougeLsum};
  }
  const auto percent = [&](double sum) { return 100 * sum / static_cast<double>(predictions.size()); };
  metrics["eval_rouge1"] = percent(sums.rouge1);
  metrics["eval_rouge2"] = percent(sums.rouge2);
  metrics["eval_rougeL"] = percent(sums.rougeL);
  metrics["eval_rougeLsum"] = percent(sums.rougeLsum);
}

// `other` has the same keys as `largest`.
void keep_largest(Json& largest, const Json& other) {
  if (largest.is_number()) largest = std::max(largest, other);
  if (!largest.is_object()) return;
  for (const auto& item : other.items()) keep_largest(largest[item.key()], item.value());
}

}  // namespace

Json list_predictions(const Task& task, const Evaluation& evaluation) {
  Json predictions = Json::array();
  for (size_t index = 0; task.generation && index < evaluation.rows.size(); ++index) {
    const Example& example = task.dataset.examples[index];
    const Generated& generated = evaluation.rows[index].generated;
    Json row{{"index", index}};
    if (task.tokenizer) {
      row["input"] = example.input.value();
      row["reference"] = example.reference.value();
      row["prediction"] = task.tokenizer->decode(generated.tokens);
    }
    row["finish_reason"] = generated.state == RowState::ended ? "eos" : "length";
    row["token_ids"] = generated.tokens;
    predictions.push_back(std::move(row));
  }
  return predictions;
}

Json compute_metrics(const Task& task, const Evaluation& evaluation, const Json& predictions) {
  const TokenCounts tokens = count_tokens(task, evaluation);
  const auto samples = static_cast<double>(evaluation.rows.size());
  double loss = 0;
  for (const RowResult& row : evaluation.rows) loss += row.loss;

  Json metrics{{"eval_loss", loss / static_cast<double>(tokens.label)}, {"eval_samples", evaluation.rows.size()}};
  if (task.generation) metrics["eval_gen_len"] = static_cast<double>(tokens.generated) / samples;
  if (task.generation && task.tokenizer) add_rouge(predictions, metrics);
  metrics["eval_runtime"] = evaluation.seconds;
  metrics["eval_samples_per_second"] = samples / evaluation.seconds;
  return metrics;
}

Json compile_report(World& world, const Task& task, const Evaluator& evaluator, const Evaluation& evaluation) {
  const Engine& engine = evaluator.engine();
  const Executor& executor = engine.executor();
  const Layout& layout = engine.plan().layout;
  const std::optional<Generator>& generator = evaluator.generator();
  Json traces = Json::object();
  int64_t invalidations = 0;
  for (const auto& [mode, counts] : executor.traces()) {
    traces[std::string(name_of(mode))] = {
        {"recorded", counts.recorded}, {"replayed", counts.replayed}, {"invalidations", counts.invalidations}};
    invalidations += counts.invalidations;
  }

  Json report{{"ranks", world.placement().size},
              {"device", engine.device().kind()},
              {"device_name", engine.device().name()},
              {"dtype", name_of(layout.dtype)},
              {"batch_size", engine.plan().limits.rows},
              {"parameter_bytes", layout.model_bytes},
              {"shard_bytes", layout.owned_bytes},
              {"gathered_bytes", executor.counts().gathered_bytes},
              {"peak_live_parameter_bytes", executor.peak_live_bytes()},
              {"peak_memory_bytes", engine.device().peak_memory_bytes()},
              {"trace_invalidations", invalidations},
              {"traces", traces},
              {"prefetch_misses", executor.counts().prefetch_misses},
              {"graphs", generator ? generator->graphs() : 0},
              {"graph_capture_seconds", generator ? generator->capture_seconds() : 0}};
  for (const std::string& other : world.all_gather(report.dump())) keep_largest(report, Json::parse(other));

  const TokenCounts tokens = count_tokens(task, evaluation);
  report["tokens"] = {{"source", tokens.source}, {"label", tokens.label}, {"generated", tokens.generated}};
  report["tokens_per_second"] = static_cast<double>(generator ? tokens.generated : tokens.source + tokens.label) /
                                (evaluation.seconds - evaluation.capture_seconds);
  report["truncated_sources"] = task.dataset.cut_sources;
  report["truncated_targets"] = task.dataset.cut_targets;
  return report;
}

}  // namespace partita
