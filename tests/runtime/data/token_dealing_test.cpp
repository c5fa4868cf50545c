#include "runtime/data/token_dealing.h"

#include <gmock/gmock.h>

#include "runtime/data/dataset.h"

namespace partita {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using testing::UnorderedElementsAreArray;

constexpr int64_t kHidden = 16;

// A group for each prompt length. A row has its prompt's inputs, and then 3 more.
std::vector<Example> groups_of(int64_t size, const std::vector<int32_t>& prompts) {
  std::vector<Example> examples;
  for (const int32_t length : prompts) {
    Example example{.inputs = TokenIds(length + 3, length), .labels = TokenIds(length, kIgnoredLabel)};
    example.labels.insert(example.labels.end(), 3, 1);
    examples.insert(examples.end(), size, example);
  }
  return examples;
}

TEST(DealingByTokens, CountsAGroupsPromptOnce) {
  const std::vector<Example> examples = groups_of(4, {20, 10});
  const BatchLimits limits{.sequences = 8, .target_tokens = 32, .unshared_tokens = 200};
  EXPECT_THAT(deal_by_tokens(examples, all_rows(examples), {limits, kHidden, /*shares_prompts=*/true}, {}),
              ElementsAre(ElementsAre(0, 1, 2, 3), ElementsAre(4, 5, 6, 7)));
  EXPECT_EQ(deal_by_tokens(examples, all_rows(examples), {limits, kHidden, /*shares_prompts=*/false}, {}).size(), 6);
}

TEST(DealingByTokens, GivesEveryRowOnceAndEveryRankAsManyPasses) {
  const std::vector<Example> examples = groups_of(5, {7, 30, 2, 11, 19, 3, 25});
  const BatchLimits limits{.sequences = 6, .target_tokens = 40, .unshared_tokens = 100};
  for (const int ranks : {1, 2, 3}) {
    RowIndices dealt;
    std::vector<size_t> counts;
    for (int rank = 0; rank < ranks; ++rank) {
      const auto passes =
          deal_by_tokens(examples, all_rows(examples), {limits, kHidden, /*shares_prompts=*/true}, {rank, ranks});
      counts.push_back(passes.size());
      for (const RowIndices& pass : passes) {
        int64_t unshared = 0;
        for (const int64_t row : pass) unshared += std::ssize(examples[row].inputs);
        EXPECT_LE(unshared, limits.unshared_tokens);
        EXPECT_LE(std::ssize(pass), limits.sequences);
        dealt.insert(dealt.end(), pass.begin(), pass.end());
      }
    }
    EXPECT_THAT(dealt, UnorderedElementsAreArray(all_rows(examples)));
    EXPECT_THAT(counts, testing::Each(counts[0]));
  }
}

std::vector<Example> rows_of(const std::vector<int32_t>& lengths) {
  std::vector<Example> examples;
  examples.reserve(lengths.size());
  for (const int32_t length : lengths) examples.push_back({.inputs = TokenIds(length), .labels = TokenIds(length)});
  return examples;
}

TEST(DealingByTokens, SizesPassesForALongRowAloneAndGivesTheRestToOtherRanks) {
  std::vector<int32_t> lengths(4000, 10);
  std::fill_n(lengths.begin(), 4, 500);
  const std::vector<Example> examples = rows_of(lengths);
  const BatchLimits limits = limits_by_tokens(shapes_of(examples), {.micro_batch = 4});
  EXPECT_EQ(limits_by_rows(shapes_of(examples), 4).target_tokens, 2000);
  EXPECT_EQ(limits.target_tokens, 500);
  const RowIndices step{10, 11, 12, 0, 13, 14, 15, 16};
  EXPECT_THAT(deal_by_tokens(examples, step, {limits, kHidden}, {0, 2}), ElementsAre(ElementsAre(3)));
  EXPECT_THAT(deal_by_tokens(examples, step, {limits, kHidden}, {1, 2}), ElementsAre(ElementsAre(0, 1, 2, 4, 5, 6, 7)));
}

TEST(DealingByTokens, KeepsMicroBatchesOfRowsThatAreAlike) {
  const std::vector<Example> examples = rows_of(std::vector(12, 7));
  const BatchLimits limits = limits_by_tokens(shapes_of(examples), {.micro_batch = 2, .accumulation = 3});
  EXPECT_THAT(deal_by_tokens(examples, all_rows(examples), {limits, kHidden}, {1, 2}),
              ElementsAre(SizeIs(2), SizeIs(2), SizeIs(2)));
}

// Attention costs the long row more than the two short ones, which have as many tokens.
TEST(DealingByTokens, CountsAttention) {
  const std::vector<Example> examples = rows_of({400, 200, 200, 50});
  const PassRules rules{{.sequences = 4, .target_tokens = 900}, kHidden};
  EXPECT_THAT(deal_by_tokens(examples, all_rows(examples), rules, {0, 2}), ElementsAre(ElementsAre(0)));
}

TEST(DealingByTokens, GivesARankWithoutRowsAnEmptyPass) {
  EXPECT_THAT(deal_by_tokens({}, {}, {{.sequences = 1, .target_tokens = 8}, kHidden, /*shares_prompts=*/true}, {1, 2}),
              ElementsAre(IsEmpty()));
}

}  // namespace
}  // namespace partita
