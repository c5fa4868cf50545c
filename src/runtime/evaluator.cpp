#include "runtime/evaluator.h"

#include <cmath>
#include <numeric>

#include "runtime/stopwatch.h"

namespace partita {

Evaluator::Evaluator(World& world, Backend& backend, const Task& task, const RunPlan& plan)
    : world_(world), examples_(task.dataset.examples), engine_(backend, task, plan) {
  if (task.generation) generator_.emplace(world, engine_, *task.generation);
}

Evaluation Evaluator::evaluate(const std::function<void(int64_t)>& on_progress) {
  const Placement placement = world_.placement();
  const std::vector<Batch>& batches = engine_.plan().batches;
  const auto capture_seconds = [this] { return generator_ ? generator_->capture_seconds() : 0; };
  const double captured_before = capture_seconds();
  world_.barrier();  // another rank's loading is not part of the time
  const Stopwatch stopwatch;

  Json mine = Json::array();
  int64_t dealt = 0;
  for (size_t first = 0; first < batches.size(); first += placement.size) {
    std::vector<int64_t> rows_by_rank(placement.size);
    for (size_t rank = 0; rank < rows_by_rank.size() && first + rank < batches.size(); ++rank) {
      rows_by_rank[rank] = std::ssize(batches[first + rank]);
    }
    const Batch batch = rows_by_rank[placement.rank] > 0 ? batches[first + placement.rank] : Batch();
    const std::vector<RowResult> results = run_batch(batch, rows_by_rank);
    for (size_t row = 0; row < batch.size(); ++row) {
      const auto& [loss, generated] = results[row];
      mine.push_back({batch[row], loss, generated.tokens, generated.state});
    }
    dealt = std::accumulate(rows_by_rank.begin(), rows_by_rank.end(), dealt);
    on_progress(dealt);
  }
  return {share(mine), stopwatch.seconds(), capture_seconds() - captured_before};
}

std::vector<RowResult> Evaluator::run_batch(const Batch& batch, const std::vector<int64_t>& rows_by_rank) {
  std::vector<TokenIds> sources;
  std::vector<TokenIds> labels;
  for (const int64_t index : batch) {
    sources.push_back(examples_[index].source);
    labels.push_back(examples_[index].labels);
  }
  Workspace& workspace = engine_.workspace();
  workspace.set_sources(sources);
  workspace.set_labels(labels);

  engine_.run(Phase::encode, [&](const Pass& pass) { engine_.model().encode(pass); });
  std::vector<Generated> generated =
      generator_ ? generator_->generate(rows_by_rank) : std::vector<Generated>(batch.size());
  engine_.run(Phase::score, [&](const Pass& pass) { engine_.model().score(pass); });

  const auto summaries =
      engine_.device().read<LogitSummary>(workspace->summaries.slice_rows(0, workspace->targets.ids.rows));
  auto summary = summaries.begin();
  std::vector<RowResult> results;
  for (size_t row = 0; row < batch.size(); ++row) {
    double loss = 0;
    for (const int32_t label : labels[row]) {
      const auto [maximum, sum, label_logit] = *summary++;
      if (label != kIgnoredLabel) loss += double{maximum} - label_logit + std::log(double{sum});
    }
    if (!std::isfinite(loss) || generated[row].state == RowState::not_finite) {
      throw Error("the model's output is not finite for the row of index {}; check its weights for NaN or infinity",
                  batch[row]);
    }
    results.push_back({loss, std::move(generated[row])});
  }
  return results;
}

std::vector<RowResult> Evaluator::share(const Json& mine) {
  std::string packed;
  Json::to_cbor(mine, packed);
  std::vector<RowResult> rows(examples_.size());
  for (const std::string& part : world_.all_gather(packed)) {
    for (const Json& row : Json::from_cbor(part)) {
      rows[row[0].get<size_t>()] = {row[1].get<double>(), {row[2].get<TokenIds>(), row[3].get<RowState>()}};
    }
  }
  return rows;
}

}  // namespace partita
