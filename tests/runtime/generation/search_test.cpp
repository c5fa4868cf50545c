#include "runtime/generation/search.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "core/host_device.h"
#include "kernels/cpu/cpu_kernels.h"
#include "tests/support/search_without_model.h"
#include "tests/support/tiny_models.h"

namespace partita {
namespace {

using testing::ElementsAre;

constexpr int32_t kEnd = 1;

// Runs the search with no model: a row's logits are a function of its last token.
class Searching : public testing::Test {
 protected:
  using NextLogits = std::function<std::vector<float>(int32_t last)>;

  // With `shrinks`, finished examples leave after each step, as they do in generation.
  std::vector<std::vector<Generated>> search(const std::vector<TokenIds>& prompts, int64_t new_tokens,
                                             const NextLogits& next, bool shrinks = false) {
    std::vector<Example> examples;
    examples.reserve(prompts.size());
    for (const TokenIds& prompt : prompts) {
      examples.push_back(
          {.source = prompt, .max_new_tokens = new_tokens, .random_stream = static_cast<uint64_t>(prompt.back())});
    }
    // More than the batch needs, as after a larger call.
    const int64_t rows = (std::ssize(prompts) + 1) * settings_.rules.width;
    const BatchLimits capacity{
        .sequences = rows, .longest = 64, .decode_rows = rows, .decode_steps = 16, .step_tokens = rows};
    SearchWithoutModel searches(device_, *kernels_, model_, settings_, capacity, examples);
    for (std::vector<int32_t> running = searches.places(); !running.empty();) {
      if (shrinks) searches.choose(running);
      const SearchOp& op = searches.op();
      for (int64_t step_row = 0; step_row < op.step_rows(); ++step_row) {
        const int64_t row = op.row_at(step_row);
        std::ranges::copy(next(op.history.tokens[row][op.rows[row].length]), op.logits[step_row]);
      }
      searches.step();
      std::erase_if(running, [&](int32_t place) { return searches.progress_of(place).state != RowState::running; });
    }
    return searches.results();
  }

  // Token t is likeliest to be followed by t + 1, and then by t + 2.
  std::vector<float> counting(int32_t last) const {
    std::vector<float> logits(vocabulary_);
    logits[(last + 1) % vocabulary_] = 3;
    logits[(last + 2) % vocabulary_] = 2;
    return logits;
  }

  std::vector<float> scattered(int32_t last) const {
    std::vector<float> logits(vocabulary_);
    for (int64_t id = 0; id < vocabulary_; ++id) logits[id] = static_cast<float>(random_bits(last, id) % 1000) / 250;
    return logits;
  }

  HostDevice device_;
  std::unique_ptr<Kernels> kernels_ = make_cpu_kernels();
  Model model_{tiny_llama()};
  int64_t vocabulary_ = model_.spec().vocabulary;
  GenerationSettings settings_{.end_tokens = {kEnd}};
};

TEST_F(Searching, GreedyRowsEndAtTheEndTokenOrTheirLength) {
  for (const bool shrinks : {false, true}) {
    const auto found = search(
        {{7, 21}, {3}, {9, 9, 0}}, 5, [&](int32_t last) { return counting(last); }, shrinks);
    EXPECT_THAT(found[0][0].tokens, ElementsAre(22, 0, kEnd));
    EXPECT_EQ(found[0][0].state, RowState::ended);
    EXPECT_THAT(found[1][0].tokens, ElementsAre(4, 5, 6, 7, 8));
    EXPECT_EQ(found[1][0].state, RowState::full);
    EXPECT_THAT(found[2][0].tokens, ElementsAre(kEnd));
  }
}

TEST_F(Searching, BansCountThePrompt) {
  settings_.rules.no_repeat_ngram_size = 2;
  settings_.bad_words = {{8, 9}};
  const auto found = search({{5, 6, 4}}, 5, [&](int32_t last) { return counting(last); });
  EXPECT_THAT(found[0][0].tokens, ElementsAre(5, 7, 8, 10, 11));
}

// With a beam for every token, the search over two tokens is exhaustive.
TEST_F(Searching, BeamsFindTheLikeliestSequences) {
  settings_ = {.rules = {.strategy = Strategy::beam, .width = static_cast<int>(vocabulary_)}, .returned = 3};
  const auto log_probability = [&](int32_t last, int32_t token) {
    const std::vector<float> logits = scattered(last);
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit);
    return logits[token] - std::log(sum);
  };
  std::vector<std::pair<double, TokenIds>> all;
  for (int32_t first = 0; first < vocabulary_; ++first) {
    for (int32_t second = 0; second < vocabulary_; ++second) {
      all.push_back({(log_probability(4, first) + log_probability(first, second)) / 2, {first, second}});
    }
  }
  std::ranges::sort(all, std::greater<>());

  const std::vector<Generated> found = search({{4}}, 2, [&](int32_t last) { return scattered(last); })[0];
  ASSERT_EQ(found.size(), 3);
  for (size_t i = 0; i < found.size(); ++i) {
    EXPECT_EQ(found[i].tokens, all[i].second);
    EXPECT_NEAR(found[i].score, all[i].first, 1e-5);
  }
}

TEST_F(Searching, AResultDoesNotDependOnItsBatch) {
  const auto next = [&](int32_t last) { return scattered(last); };
  const std::vector<TokenIds> prompts{{4}, {2, 17}, {9, 9, 12}, {20}, {6, 5}};
  settings_.end_tokens = {1, 2, 3};
  for (const SearchRules& rules :
       {SearchRules{.strategy = Strategy::beam, .width = 3}, SearchRules{.do_sample = true}}) {
    settings_.rules = rules;
    const auto together = search(prompts, 12, next, /*shrinks=*/true);
    std::set<size_t> lengths;
    for (size_t row = 0; row < prompts.size(); ++row) {
      EXPECT_EQ(together[row][0].tokens, search({prompts[row]}, 12, next)[0][0].tokens);
      lengths.insert(together[row][0].tokens.size());
    }
    EXPECT_GT(lengths.size(), 1);
  }
}

TEST_F(Searching, SamplesFollowTheSoftmaxOfTheTopK) {
  constexpr int kSamples = 4000;
  settings_ = {.rules = {.width = kSamples, .do_sample = true, .top_k = 2}, .returned = kSamples};
  std::map<int32_t, double> shares;
  const auto found = search({{3}}, 1, [&](int32_t last) { return counting(last); });
  for (const Generated& sample : found[0]) shares[sample.tokens.front()] += 1.0 / kSamples;
  EXPECT_EQ(shares.size(), 2);
  EXPECT_NEAR(shares[4], 1 / (1 + std::exp(-1)), 0.03);  // four standard deviations
}

TEST_F(Searching, ServesSettingsThatDifferOnlyInLengthsAndSeed) {
  Allocated<PassBuffers> buffers(device_, model_, DType::f32, BatchLimits());
  const Search search(device_, settings_, model_, *buffers, {});
  GenerationSettings other = settings_;
  other.max_length.tokens = 7;
  other.seed = 5;
  EXPECT_TRUE(search.serves(other));
  other.suppressed = {3};
  EXPECT_FALSE(search.serves(other));
  other = settings_;
  other.rules.temperature = 2;
  EXPECT_FALSE(search.serves(other));
}

}  // namespace
}  // namespace partita
