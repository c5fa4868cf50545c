#include "runtime/generation/attention_division.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace partita {
namespace {

constexpr int32_t kSegment = AttentionWork::kSegmentKeys;

struct TokenKeys {
  int32_t keys;
  size_t run;
};

// Each token's parts must cover its keys in order, and be cut only where that leaves the bits alone.
void expect_exact_cover(const std::vector<TokenRun>& runs, int32_t sampled, const DivisionLimits& limits,
                        const AttentionDivision& division) {
  std::vector<TokenKeys> tokens;
  for (size_t run = 0; run < runs.size(); ++run) {
    for (int32_t i = 0; i < runs[run].tokens; ++i)
      tokens.push_back({runs[run].source_keys > 0 ? runs[run].source_keys : runs[run].position + i + 1, run});
  }
  std::vector<std::map<int32_t, AttentionItem>> parts(tokens.size());
  for (const AttentionItem& item : division.items) {
    ASSERT_LE(item.tokens, limits.item_tokens);
    for (int32_t token = item.first_token; token < item.first_token + item.tokens; ++token) {
      ASSERT_TRUE(parts.at(token).emplace(item.part, item).second);
      for (size_t run = item.table_row + 1; run <= tokens[token].run; ++run)
        ASSERT_GE(runs[run].shared_keys, item.end_key);
    }
  }
  ASSERT_LE(division.first_partials.back(), limits.partials);
  for (int32_t token = 0; token < std::ssize(tokens); ++token) {
    int32_t covered = 0;
    int32_t count = 0;
    for (const auto& [part, item] : parts[token]) {
      ASSERT_EQ(item.first_key, covered);
      ASSERT_EQ(covered % kSegment, 0);
      ASSERT_TRUE(part == AttentionItem::kWhole ? parts[token].size() == 1 : part == count++);
      ASSERT_TRUE(part <= 0 || item.end_key - covered <= kSegment);
      covered = std::min(item.end_key, tokens[token].keys);
    }
    ASSERT_EQ(covered, tokens[token].keys);
    ASSERT_EQ(count, token < sampled ? division.first_partials[token + 1] - division.first_partials[token] : 0);
  }
}

TEST(AttentionDivision, GivesEveryTokenEachOfItsKeysOnce) {
  int splits = 0;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    std::mt19937_64 random(seed);
    const auto draw = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
    const bool is_cross = draw(0, 3) == 0;
    const int32_t sampled = draw(0, 40);
    std::vector<TokenRun> runs;
    for (int32_t row = 0, rows = sampled + draw(0, 3), before = 0; row < rows; ++row) {
      const bool shares = row > 0 && row < sampled && draw(0, 3) > 0;
      const int32_t keys = is_cross && shares ? before : draw(1, 4000);
      const int32_t shared = shares ? std::min(before, keys) - (is_cross ? 0 : 1) : 0;
      runs.push_back({row < sampled ? 1 : draw(1, 200), row, is_cross ? 0 : keys - 1, is_cross ? keys : 0, shared});
      before = keys;
    }
    const DivisionLimits limits{draw(1, 32), draw(0, 64), draw(0, 300)};
    const AttentionDivision division = divide_attention(runs, sampled, limits);
    ASSERT_NO_FATAL_FAILURE(expect_exact_cover(runs, sampled, limits, division)) << "seed " << seed;
    splits += division.shape.split_tokens > 0 ? 1 : 0;
  }
  EXPECT_GT(splits, 200);
}

TEST(AttentionDivision, ReadsACommonPrefixOnce) {
  std::vector<TokenRun> runs(16, {.position = 1099, .shared_keys = 1024});
  runs.front().shared_keys = 0;
  EXPECT_EQ(divide_attention(runs, 16, {32, 4, 1000}).shape.keys_read, 1024 + 16 * 76);
}

}  // namespace
}  // namespace partita
