#include "runtime/session/loaded_model.h"

#include <gtest/gtest.h>

#include "tests/support/tiny_models.h"

namespace partita {
namespace {

class Loaded : public testing::Test {
 protected:
  EvalSet prompts(int32_t rows, int32_t length, int beams = 1) {
    const SearchRules rules{.strategy = beams > 1 ? Strategy::beam : Strategy::single, .width = beams};
    EvalSet set{{.generation = GenerationSettings{rules}}};
    for (int32_t row = 0; row < rows; ++row)
      set.data.examples.push_back({.source = TokenIds(length, row), .max_new_tokens = 5});
    model_.cut(set);
    return set;
  }

  void step(int32_t length) {
    const std::vector<Example> rows(2, {.source = {1}, .inputs = TokenIds(length, 3), .labels = TokenIds(length, 4)});
    CrossEntropy objective;
    model_.train_step(training_capacity(shapes_of(rows), training_)).run(rows, {0, 1}, objective, /*learning_rate=*/0);
  }

  // Plans and allocations.
  std::pair<int64_t, int64_t> counts() const { return {model_.plans(), model_.backend().device->allocations()}; }

  std::unique_ptr<World> world_ = make_solo_world();
  TrainingSettings training_{.micro_batch = 2, .optimizer = {.epsilon = 1}};
  LoadedModel model_{*world_, std::nullopt, seeded_weights(tiny_t5()), {.training = training_}, {{PassKind::train}}};
};

TEST_F(Loaded, WorkWithinTheCapacityNeedsNoPlanAndNoMemory) {
  model_.evaluate(prompts(6, 9));
  step(7);
  const auto before = counts();
  for (const int32_t size : {6, 1, 4}) {
    model_.evaluate(prompts(size, size + 1));
    step(size);
  }
  EXPECT_EQ(counts(), before);
}

TEST_F(Loaded, TheCapacityGrowsToCoverEveryCall) {
  model_.evaluate(prompts(6, 2));
  model_.evaluate(prompts(1, 600));
  EXPECT_EQ(model_.plans(), 2);
  model_.evaluate(prompts(5, 6));
  model_.evaluate(prompts(2, 330));
  EXPECT_EQ(model_.plans(), 2);
  EXPECT_LE(model_.plan()->capacity.inference.source_tokens, 600 * 5 / 4);
  model_.evaluate(prompts(7, 2));
  EXPECT_EQ(model_.plans(), 3);
}

TEST_F(Loaded, AResultDoesNotDependOnEarlierCalls) {
  const Generated alone = model_.evaluate(prompts(2, 3, /*beams=*/2)).rows[1].sequences[0];
  model_.evaluate(prompts(8, 20, /*beams=*/4));
  model_.evaluate(prompts(3, 4));
  const Generated later = model_.evaluate(prompts(2, 3, /*beams=*/2)).rows[1].sequences[0];
  EXPECT_EQ(later.tokens, alone.tokens);
  EXPECT_EQ(later.score, alone.score);
}

TEST_F(Loaded, TakesNoOtherWorkDuringAnEvaluation) {
  const EvalSet set = prompts(2, 3);
  std::shared_ptr<Evaluator> running = model_.start_evaluation(set);
  EXPECT_THROW(model_.evaluate(prompts(8, 20)), Error);
  EXPECT_EQ(model_.plan()->capacity.inference.sequences, 2);
  running.reset();
  EXPECT_EQ(model_.evaluate(prompts(8, 20)).rows.size(), 8);
}

}  // namespace
}  // namespace partita
