#include "runtime/data/row_order.h"

#include "runtime/data/batching.h"
#include "tests/support/expect_refusal.h"

namespace partita {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAreArray;

// Row i has i + 1 tokens.
std::vector<Example> growing_rows(int count) {
  std::vector<Example> rows;
  rows.reserve(count);
  for (int row = 0; row < count; ++row) rows.push_back({.inputs = TokenIds(row + 1, 3)});
  return rows;
}

std::vector<RowIndices> steps_of(int rows, const TrainingSettings& settings, int ranks, DataPosition position = {}) {
  const std::vector<ExampleShape> examples = shapes_of(growing_rows(rows));
  RowOrder order(examples, settings, ranks);
  std::vector<RowIndices> steps(order.total_steps());
  for (RowIndices& step : steps) step = order.take(position);
  return steps;
}

TEST(RowOrder, AnEpochTakesEachRowOnceInAnOrderOfItsOwn) {
  const std::vector<RowIndices> epochs = steps_of(20, {.micro_batch = 20, .epochs = 2}, 1);
  const RowIndices sequential = steps_of(20, {.micro_batch = 20, .shuffles = false}, 1).at(0);
  EXPECT_TRUE(std::ranges::is_sorted(sequential));
  EXPECT_THAT(epochs, ElementsAre(UnorderedElementsAreArray(sequential), UnorderedElementsAreArray(sequential)));
  EXPECT_NE(epochs[0], epochs[1]);
  EXPECT_NE(epochs[0], steps_of(20, {.micro_batch = 20, .data_seed = 1}, 1).at(0));
}

TEST(RowOrder, DoesNotDependOnHowAStepIsSplitOrWhereItResumes) {
  const std::vector<RowIndices> whole = steps_of(14, {.micro_batch = 6, .max_steps = 5}, 1);
  EXPECT_EQ(steps_of(14, {.micro_batch = 1, .accumulation = 2, .max_steps = 5}, 3), whole);
  EXPECT_THAT(steps_of(14, {.micro_batch = 6, .max_steps = 1}, 1, {.epoch = 1, .row = 6}), ElementsAre(whole[4]));
}

TEST(RowOrder, DropsOnlyRowsThatFillNoMicroBatch) {
  const TrainingSettings settings{.micro_batch = 2, .accumulation = 2, .shuffles = false, .drops_last = true};
  EXPECT_THAT(steps_of(7, settings, 1), ElementsAre(ElementsAre(0, 1, 2, 3), ElementsAre(4, 5)));
  expect_refusal([&] { steps_of(3, settings, 2); }, {"dataloader_drop_last", "3 rows"});
}

TEST(Dealing, GoesInTurn) {
  EXPECT_THAT(deal_in_turn(find_packs(growing_rows(5), first_rows(5)), 2, {0, 2}),
              ElementsAre(ElementsAre(0, 1), ElementsAre(4)));
  EXPECT_THAT(deal_in_turn(find_packs(growing_rows(5), first_rows(5)), 2, {1, 2}),
              ElementsAre(ElementsAre(2, 3), ElementsAre()));
}

TEST(Batches, HoldTheLongestRowsFirstInAnyFileOrder) {
  std::vector<Example> examples = growing_rows(5);
  const auto batches = [&](int64_t most_rows, int64_t most_tokens) {
    return make_batches(examples, {0, 1, 2, 3, 4}, /*has_encoder=*/false, most_rows, most_tokens);
  };
  EXPECT_THAT(batches(2, 100), ElementsAre(ElementsAre(4, 3), ElementsAre(2, 1), ElementsAre(0)));
  std::ranges::reverse(examples);
  EXPECT_THAT(batches(2, 100), ElementsAre(ElementsAre(0, 1), ElementsAre(2, 3), ElementsAre(4)));
  EXPECT_THAT(batches(5, 4), ElementsAre(ElementsAre(0), ElementsAre(1), ElementsAre(2), ElementsAre(3, 4)));
}

}  // namespace
}  // namespace partita
