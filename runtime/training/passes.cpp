#include "runtime/training/passes.h"

#include <numeric>

#include "runtime/data/dataset.h"
#include "runtime/data/token_dealing.h"

namespace partita {
namespace {

// It only keeps what it is shown.
class LogProbabilities final : public Objective {
 public:
  explicit LogProbabilities(float temperature) : temperature_(temperature) {}

  WeightedLabels weigh(std::span<const ScoredRow> rows) override {
    for (const ScoredRow& row : rows) {
      std::vector<float> values(row.scores.size());
      std::ranges::transform(row.scores, values.begin(), &LabelScore::token_log_probability);
      found.add(row.place, std::move(values));
    }
    return {};
  }
  float temperature() const override { return temperature_; }

  ByPlace<std::vector<float>> found;

 private:
  float temperature_;
};

}  // namespace

MicroBatch micro_batch_of(const std::vector<Example>& examples, const RowIndices& rows, const RowIndices& places) {
  MicroBatch batch;
  for (const int64_t place : places) {
    const Example& example = examples[rows[place]];
    batch.sources.push_back(example.source);
    batch.inputs.push_back(example.inputs);
    batch.labels.push_back(example.labels);
    batch.is_sampled = example.is_sampled;
  }
  return batch;
}

std::vector<ScoredRow> scored_rows(const std::vector<Example>& examples, const RowIndices& rows,
                                   const RowIndices& places, std::span<const LabelScore> scores) {
  std::vector<ScoredRow> scored;
  for (const int64_t place : places) {
    const Example& example = examples[rows[place]];
    scored.push_back({place, &example, scores.first(count_labels(example))});
    scores = scores.subspan(scored.back().scores.size());
  }
  return scored;
}

double evaluate_objective(World& world, Engine& engine, const std::vector<Example>& examples, const RowIndices& rows,
                          const BatchLimits& limits, Objective& objective, const std::function<void()>& poll) {
  double loss = 0;
  for (const RowIndices& places : deal_by_tokens(
           examples, rows, {limits, engine.model().spec().hidden, /*shares_prompts=*/true}, world.placement())) {
    MicroBatch batch = micro_batch_of(examples, rows, places);
    batch.temperature = objective.temperature();
    batch.shares_prompts = true;
    const std::vector<LabelScore> scores = engine.score(batch);
    loss += objective.weigh(scored_rows(examples, rows, places, scores)).loss;
    if (poll) poll();
  }
  const std::vector<double> losses = world.all_gather(loss);
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

std::vector<std::vector<float>> score_with_reference(World& world, Engine& engine, const std::vector<Example>& examples,
                                                     const RowIndices& rows, const BatchLimits& limits,
                                                     float temperature, const std::function<void()>& poll) {
  LogProbabilities objective(temperature);
  engine.with_reference([&] { evaluate_objective(world, engine, examples, rows, limits, objective, poll); });
  return objective.found.gather(world, rows.size());
}

}  // namespace partita
