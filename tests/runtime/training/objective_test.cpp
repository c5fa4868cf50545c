#include "runtime/training/objective.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/data/dataset.h"
#include "runtime/training/train_step.h"
#include "tests/support/tiny_engine.h"

namespace partita {
namespace {

LabelScore score_of(const std::vector<double>& logits, size_t label) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit - largest);
  return {logits[label], std::reduce(logits.begin(), logits.end()) / static_cast<double>(logits.size()), largest,
          std::log(sum)};
}

// The expected values are torch's cross_entropy, with reduction="sum".
TEST(CrossEntropy, IsTorchs) {
  const std::vector scores{score_of({2, -1, 0.5, 3}, 0), score_of({0.25, 0, -4, 1}, 3)};
  const std::vector<ScoredRow> rows{{.scores = scores}};
  EXPECT_NEAR(CrossEntropy().weigh(rows).loss, 1.9976457077801448, 1e-12);
  const WeightedLabels smoothed = CrossEntropy({.smoothing = 0.1}).weigh(rows);
  EXPECT_NEAR(smoothed.loss, 2.253895707780145, 1e-12);
  ASSERT_EQ(smoothed.weights.size(), 2);
  EXPECT_EQ(smoothed.weights[1].weight, 1);
  EXPECT_EQ(smoothed.weights[1].smoothing, 0.1F);
  EXPECT_EQ(CrossEntropy().count({.labels = {kIgnoredLabel, 4, kIgnoredLabel, 0, 9}}), 3);
}

// The mean over rows of the square of a row's log-probability. Its weights differ from row to row, and depend on
// forward.
class SquaredLogProbability final : public Objective {
 public:
  int64_t count(const Example& /*row*/) const override { return 1; }
  WeightedLabels weigh(std::span<const ScoredRow> rows) override {
    WeightedLabels result;
    for (const ScoredRow& row : rows) {
      double sum = 0;
      for (const LabelScore& score : row.scores) sum += score.log_probability();
      result.loss += sum * sum;
      result.weights.insert(result.weights.end(), row.scores.size(), {static_cast<float>(-2 * sum)});
    }
    return result;
  }
};

// Adam with no momentum and a huge epsilon is gradient descent. A small step of it lowers the loss by its rate times
// the gradient's squared norm, which holds only if backward gave the objective's gradient.
TEST(Objective, OfAnyKindGetsItsOwnGradient) {
  constexpr double kEpsilon = 1e6;
  for (const ModelSpec& spec : {tiny_llama(), tiny_t5()}) {
    std::vector<Example> rows{
        {{3, 4}, {0, 5, 6, 7}, {5, kIgnoredLabel, 7, 8}}, {{9}, {0}, {2}}, {{1, 2, 3}, {0, 11}, {11, 20}}};
    for (Example& row : rows) row.source.resize(spec.encoder ? row.source.size() : 0);
    const TrainingSettings training{.micro_batch = 2,
                                    .optimizer = {.beta1 = 0, .beta2 = 0, .epsilon = kEpsilon, .max_gradient_norm = 0}};
    TinyEngine tiny(spec, {.training = training}, training_capacity(shapes_of(rows), training));
    TrainStep step(*tiny.world, tiny.backend, tiny.engine.value(), tiny.weights, training);
    SquaredLogProbability objective;

    const StepResult before = step.run(rows, {0, 1, 2}, objective, /*learning_rate=*/0);
    const double fall = 1e-3 * before.loss;
    step.run(rows, {0, 1, 2}, objective, kEpsilon * fall / (before.gradient_norm * before.gradient_norm));
    const StepResult after = step.run(rows, {0, 1, 2}, objective, /*learning_rate=*/0);
    EXPECT_NEAR(before.loss - after.loss, fall, 0.01 * fall);
  }
}

// The vocabulary has three ranges, of which a plan may keep one, two or all.
TEST(TrainStep, HasTheSameBitsUnderEveryTapePlan) {
  const ModelSpec spec = spec_of({{"model_type", "llama"},
                                  {"vocab_size", 700},
                                  {"hidden_size", 12},
                                  {"intermediate_size", 19},
                                  {"num_attention_heads", 3},
                                  {"num_hidden_layers", 7},
                                  {"attention_dropout", 0.2}});
  const std::vector<Example> rows{{{}, {0, 500, 6, 699}, {500, kIgnoredLabel, 699, 8}}, {{}, {0, 11}, {11, 300}}};
  const TrainingSettings training{.micro_batch = 2};
  const Capacity capacity = training_capacity(shapes_of(rows), training);
  const auto results_under = [&](const TapePlan& tape) {
    TinyEngine tiny(spec, {.dtype = DType::bf16, .training = training}, capacity);
    MemoryPlan plan = tiny.planner.plan(capacity);
    plan.tape = tape;
    plan.footprint.training =
        TapeChooser(*tiny.weights.model, DType::bf16, capacity.training, training, false).bytes_of(tape);
    tiny.engine.value().follow(plan);
    TrainStep step(*tiny.world, tiny.backend, tiny.engine.value(), tiny.weights, training);
    std::vector<double> results;
    for (int turn = 0; turn < 3; ++turn) {
      CrossEntropy objective;
      const StepResult result = step.run(rows, {0, 1}, objective, /*learning_rate=*/0.01);
      results.insert(results.end(), {result.loss, result.gradient_norm});
    }
    return results;
  };
  const std::vector<double> expected = results_under({.kept_logits = 1 << 20});
  for (const TapePlan& tape :
       std::vector<TapePlan>{{}, {.kept_logits = 2500}, {3}, {7, 2}, {7, 7, 1}, {7, 1, 3}, {5, 0, 7}})
    EXPECT_EQ(results_under(tape), expected) << tape.recomputed_blocks << ", " << tape.offloaded_blocks;
}

}  // namespace
}  // namespace partita
