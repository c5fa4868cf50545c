#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/random.h"
#include "tests/kernels/harness.h"

namespace partita {
namespace {

// By the definitions of top-k, top-p and the Gumbel trick, in fp64: the first `count` tokens drawn without replacement.
std::vector<int32_t> expected_draws(const std::vector<double>& logits, const SearchRules& rules, uint64_t stream,
                                    int count) {
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::sort(ids, std::greater<>(), [&](int32_t id) { return logits[id]; });
  const auto keep_down_to = [&](double least) { std::erase_if(ids, [&](int32_t id) { return logits[id] < least; }); };
  if (rules.top_k > 0) keep_down_to(logits[ids[rules.top_k - 1]]);
  double total = 0;
  for (const int32_t id : ids) total += std::exp(logits[id] / rules.temperature);
  size_t last = 0;
  for (double mass = 0;
       rules.top_p < 1 && (mass += std::exp(logits[ids[last]] / rules.temperature)) < rules.top_p * total;)
    ++last;
  if (rules.top_p < 1) keep_down_to(logits[ids[last]]);

  std::vector<double> keys(logits.size());
  for (const int32_t id : ids) {
    const double uniform = std::ldexp(static_cast<double>(random_bits(random_bits(stream, 0), id)), -64);
    keys[id] = logits[id] / rules.temperature - std::log(-std::log1p(-uniform));
  }
  std::ranges::partial_sort(ids, ids.begin() + count, std::greater<>(), [&](int32_t id) { return keys[id]; });
  return {ids.begin(), ids.begin() + count};
}

template <typename T>
std::vector<int32_t> words_of(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const int32_t*>(values.data());
  return {first, first + values.size() * sizeof(T) / sizeof(int32_t)};
}

}  // namespace

// The rows are random, full of ties, rising, and largest at the very end. What lies past a row is NaN.
TEST_P(KernelTest, RanksTheCandidatesOfBeams) {
  if (dtype() != DType::f32) GTEST_SKIP() << "logits are always fp32";
  constexpr int kRows = 4;
  for (const int vocabulary : {41, 301, 4098, 50'265, 262'147}) {
    const auto stride = static_cast<int>(logit_stride(vocabulary));
    Matrix logits = random(kRows, stride, 2);
    const auto row_of = [&](int row) { return std::span(logits.values).subspan(int64_t{row} * stride, stride); };
    for (double& logit : row_of(1)) logit = logit > 0 ? 1 : 0;
    for (int id = 0; id < stride; ++id) row_of(2)[id] = std::ldexp(id, -10);
    row_of(3)[vocabulary - 1] = 20;
    for (int row = 0; row < kRows; ++row) std::ranges::fill(row_of(row).subspan(vocabulary), NAN);

    for (const int count : {1, 8, 32, 40}) {
      SCOPED_TRACE(fmt::format("{} of {} tokens", count, vocabulary));
      const Tensor candidates = put(words_of(std::vector<Candidate>(int64_t{kRows} * count)));
      kernels_->search({.rules = {.strategy = Strategy::beam, .width = kRows},
                        .vocabulary = vocabulary,
                        .parts = {.advances = false},
                        .search_count = 1,
                        .searches = put(std::vector{0}).row<int32_t>(),
                        .logits = {put(logits, DType::f32).row<float>(), stride},
                        .rows = put(words_of(std::vector<SearchRow>(kRows, {.score = -3}))).row<SearchRow>(),
                        .candidates = {candidates.row<Candidate>(), count}});

      const std::vector<Candidate> found = device_->read<Candidate>(candidates);
      for (int row = 0; row < kRows; ++row) {
        const std::span<double> own = row_of(row).first(vocabulary);
        std::vector<int32_t> ids(vocabulary);
        std::iota(ids.begin(), ids.end(), 0);
        std::ranges::stable_sort(ids, std::greater<>(), [&](int32_t id) { return own[id]; });
        double total = 0;
        for (const double logit : own) total += std::exp(logit);
        for (int place = 0; place < count; ++place) {
          EXPECT_EQ(found[row * count + place].token, ids[place]) << "row " << row;
          EXPECT_NEAR(found[row * count + place].score, own[ids[place]] - std::log(total) - 3, 3e-5) << "row " << row;
        }
      }
    }
  }
}

// A large vocabulary takes shortcuts that a small one does not. The logits have 8 bits, so many of them tie.
TEST_P(KernelTest, SamplesFromALargeVocabulary) {
  if (dtype() != DType::f32) GTEST_SKIP() << "logits are always fp32";
  constexpr int kRows = 4;
  constexpr int kVocabulary = 151'936;
  for (const double deviation : {0.01, 2.0}) {
    const Matrix logits = random(kRows, kVocabulary, deviation);
    for (SearchRules rules :
         {SearchRules(), SearchRules{.temperature = 0.5F, .top_k = 20, .top_p = 0.95F}, SearchRules{.top_k = 500},
          SearchRules{.top_k = 3000}, SearchRules{.top_p = 0.3F}, SearchRules{.temperature = 2, .top_p = 0.9F}}) {
      for (const int count : {1, 3}) {
        SCOPED_TRACE(
            fmt::format("deviation {}, top_k {}, top_p {}, {} draws", deviation, rules.top_k, rules.top_p, count));
        rules.do_sample = true;
        std::vector<SearchRow> rows(kRows);
        for (int row = 0; row < kRows; ++row) rows[row].random_stream = random_bits(count, row);
        const Tensor candidates = put(words_of(std::vector<Candidate>(int64_t{kRows} * count)));
        kernels_->search({.rules = rules,
                          .vocabulary = kVocabulary,
                          .parts = {.advances = false},
                          .search_count = kRows,
                          .searches = put({3, 2, 1, 0}).row<int32_t>(),
                          .logits = {put(logits, DType::f32).row<float>(), kVocabulary},
                          .rows = put(words_of(rows)).row<SearchRow>(),
                          .candidates = {candidates.row<Candidate>(), count}});

        const std::vector<Candidate> found = device_->read<Candidate>(candidates);
        for (int row = 0; row < kRows; ++row) {
          std::vector<int32_t> tokens(count);
          for (int place = 0; place < count; ++place) tokens[place] = found[row * count + place].token;
          const auto first = logits.values.begin() + int64_t{kRows - 1 - row} * kVocabulary;
          EXPECT_EQ(tokens, expected_draws({first, first + kVocabulary}, rules, rows[row].random_stream, count));
        }
      }
    }
  }
}

}  // namespace partita
