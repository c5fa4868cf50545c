#include "runtime/training/dpo/dpo.h"

#include <numeric>

#include "core/random.h"
#include "runtime/training/dpo/dpo_objective.h"
#include "runtime/training/passes.h"

namespace partita {
namespace {

constexpr int64_t kRowsAtOnce = 4096;  // of a rank, whose values for each token all ranks then hold

uint64_t hash_of(const Example& example) {
  uint64_t hash = 0;
  for (const TokenIds* ids : {&example.source, &example.inputs, &example.labels})
    hash = std::accumulate(ids->begin(), ids->end(), random_bits(hash, ids->size()), random_bits);
  return hash;
}

}  // namespace

// A pair is scored whole, so that its prompt is computed once.
void Dpo::score_unknown(const Dataset& data, const Capacity& needed) {
  const std::vector<Example>& examples = data.examples;
  RowIndices rows = all_rows(examples);
  std::erase_if(rows, [&](int64_t row) {
    return known_.contains(hash_of(examples[row])) && known_.contains(hash_of(examples[row ^ 1]));
  });
  if (rows.empty()) return;
  Engine& engine = parts_.policy.engine_to_score(needed);
  if (!engine.has_reference()) {
    throw Refusal(
        "with precompute_ref_log_probs, the reference is gone after the first step, and {} has pairs that it has not "
        "scored; give them as train_dataset or eval_dataset, or leave that key out",
        data.key);
  }
  for (std::span<const int64_t> rest = rows; !rest.empty();) {
    const auto part = rest.first(std::min<size_t>(rest.size(), kRowsAtOnce * parts_.world.placement().size));
    const auto scores =
        score_with_reference(parts_.world, engine, examples, {part.begin(), part.end()}, needed.inference,
                             /*temperature=*/1, parts_.poll);
    for (size_t i = 0; i < part.size(); ++i)
      known_[hash_of(examples[part[i]])] = std::accumulate(scores[i].begin(), scores[i].end(), 0.0);
    rest = rest.subspan(part.size());
  }
}

void Dpo::precompute() {
  if (!settings_.precomputes_reference || has_precomputed_) return;
  const int64_t size = parts_.data.examples.size();
  for (int64_t first = 0, count = 0; first < size; first += count) {
    count = std::min(size - first, kRowsAtOnce * parts_.world.placement().size);
    RowIndices rows(count);
    std::iota(rows.begin(), rows.end(), first);
    score_unknown(parts_.data.take(rows), own_capacity_);
  }
  for (const EvalSet* set : evaluations_) score_unknown(set->data, parts_.capacity_for(set->data));
  has_precomputed_ = true;
}

std::vector<double> Dpo::reference_of(const Dataset& data, const Capacity& needed) {
  precompute();
  score_unknown(data, needed);
  std::vector<double> sums;
  sums.reserve(data.examples.size());
  for (const Example& example : data.examples) sums.push_back(known_.at(hash_of(example)));
  return sums;
}

StepResult Dpo::learn(const Dataset& data, const Capacity& needed, const Moment& now) {
  const Stopwatch stopwatch;
  const RowIndices rows = all_rows(data.examples);
  const int64_t micro_batch = parts_.settings.micro_batch;
  DpoObjective objective(settings_, data.examples, rows, reference_of(data, needed), micro_batch);
  StepResult result =
      parts_.policy.train_step(needed).run(data.examples, rows, objective, now.learning_rate, stopwatch);
  result.measures.add(objective.measure(parts_.world, micro_batch * parts_.world.placement().size));
  return result;
}

RecipeEvaluation Dpo::evaluate(const EvalSet& set, const Moment& /*now*/) {
  const std::vector<Example>& examples = set.data.examples;
  const RowIndices rows = all_rows(examples);
  const int64_t pairs = std::ssize(examples) / 2;
  const Capacity needed = parts_.capacity_for(set.data);
  DpoObjective objective(settings_, examples, rows, reference_of(set.data, needed), pairs);
  Json metrics{{"loss", evaluate_objective(parts_.world, parts_.policy.engine_to_score(needed), examples, rows,
                                           needed.inference, objective, parts_.poll)}};
  metrics.update(objective.measure(parts_.world, pairs).summary());
  return {std::move(metrics)};
}

}  // namespace partita
