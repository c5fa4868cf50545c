#include "runtime/evaluation/dealer.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace partita {
namespace {

TEST(Dealer, GivesEachRowToOneRankThatAskedForIt) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    RowIndices rows(random() % 100);
    std::iota(rows.begin(), rows.end(), 0);
    Dealer dealer(rows);
    Dealer on_another_rank(rows);
    std::vector<int64_t> demands(1 + random() % 5);
    RowIndices dealt;
    while (!dealer.empty()) {
      for (int64_t& demand : demands) demand = static_cast<int64_t>(random() % 16) - 4;
      const std::vector<RowIndices> hands = dealer.deal(demands);
      ASSERT_EQ(hands, on_another_rank.deal(demands));
      const size_t before = dealt.size();
      for (size_t rank = 0; rank < hands.size(); ++rank) {
        ASSERT_LE(std::ssize(hands[rank]), std::max<int64_t>(demands[rank], 0));
        dealt.insert(dealt.end(), hands[rank].begin(), hands[rank].end());
      }
      ASSERT_EQ(dealt.size() > before, std::ranges::max(demands) > 0);
    }
    ASSERT_EQ(dealt, rows);
  }
}

}  // namespace
}  // namespace partita
