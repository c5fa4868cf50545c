#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness.h"

namespace partita {
namespace {

// Either side of each kernel's limits on size and alignment.
const std::vector<Heads> kHeads{{3, 64, 1}, {2, 8, 0.5F}, {2, 13, 1}, {1, 72, 0.25F}, {2, 128, 1}, {1, 256, 0.5F}};

constexpr int kReach = 20;

// A bucket of its own for each distance, in reverse.
std::vector<int32_t> reversed_buckets() {
  std::vector<int32_t> buckets(2 * kReach + 1);
  std::iota(buckets.rbegin(), buckets.rend(), 0);
  return buckets;
}

struct Problem {
  Heads heads;
  Matrix queries, keys, values;
  Matrix bias;  // no rows: none

  // One query, at `position`, against `count` keys from `first`.
  void attend(int64_t row, int64_t position, int64_t first, int64_t count, Matrix& output) const {
    for (int64_t head = 0; head < heads.count; ++head) {
      const int64_t start = head * heads.size;
      std::vector<double> weights(count);
      for (int64_t key = 0; key < count; ++key) {
        double score = 0;
        for (int64_t col = start; col < start + heads.size; ++col) score += queries(row, col) * keys(first + key, col);
        score *= heads.score_scale;
        if (bias.rows > 0) score += bias(kReach - std::clamp<int64_t>(key - position, -kReach, kReach), head);
        weights[key] = std::exp(score);
      }
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (int64_t key = 0; key < count; ++key) {
        for (int64_t col = start; col < start + heads.size; ++col) {
          output(row, col) += weights[key] / total * values(first + key, col);
        }
      }
    }
  }
};

std::vector<int32_t> offsets_of(const std::vector<int32_t>& lengths) {
  std::vector<int32_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

}  // namespace

TEST_P(KernelTest, AttendsWithinPackedSequences) {
  struct Case {
    const char* name;
    std::vector<int32_t> query_lengths, key_lengths;
    bool causal, biased;
  };
  const std::vector<int32_t> lengths{1, 65, 7, 64, 133};
  for (const Case& test :
       {Case{"encoder", lengths, lengths, false, true}, Case{"decoder", {17, 0, 130, 1}, {17, 0, 130, 1}, true, true},
        Case{"cross", {3, 0, 70, 16}, {129, 5, 1, 64}, false, false}}) {
    for (const Heads& heads : kHeads) {
      SCOPED_TRACE(fmt::format("{}, head size {}", test.name, heads.size));
      const auto query_offsets = offsets_of(test.query_lengths);
      const auto key_offsets = offsets_of(test.key_lengths);
      const Problem problem{heads, random(query_offsets.back(), heads.width(), 2 / std::sqrt(heads.size)),
                            random(key_offsets.back(), heads.width()), random(key_offsets.back(), heads.width()),
                            random(test.biased ? 2 * kReach + 1 : 0, heads.count, 2)};
      const auto sequences = [&](const std::vector<int32_t>& each) {
        return Sequences{put(offsets_of(each)), std::ssize(each), *std::max_element(each.begin(), each.end())};
      };
      const Tensor output = poisoned(problem.queries.rows, heads.width(), dtype(), 8);
      kernels_->attend(
          {heads, test.biased ? PositionBias{put(problem.bias, dtype()), put(reversed_buckets())} : PositionBias{},
           test.causal, sequences(test.query_lengths), sequences(test.key_lengths), put(problem.queries, dtype(), 16),
           put(problem.keys, dtype(), 8), put(problem.values, dtype()), output});

      Matrix expected(problem.queries.rows, heads.width());
      for (size_t sequence = 0; sequence < test.query_lengths.size(); ++sequence) {
        for (int64_t position = 0; position < test.query_lengths[sequence]; ++position) {
          problem.attend(query_offsets[sequence] + position, position, key_offsets[sequence],
                         test.causal ? position + 1 : test.key_lengths[sequence], expected);
        }
      }
      expect_close(output, expected, dtype());
    }
  }
}

TEST_P(KernelTest, AttendsToACacheAndExtendsIt) {
  const std::vector<int32_t> starts{0, 600, 10, 50};
  const std::vector<int32_t> counts{1, 257, 33, 512};
  for (const Heads& heads : kHeads) {
    for (const bool extends : {false, true}) {
      SCOPED_TRACE(fmt::format("head size {}, extends {}", heads.size, extends));
      Problem problem{heads, random(4, heads.width(), 2 / std::sqrt(heads.size)), random(857, heads.width()),
                      random(857, heads.width()), random(extends ? 2 * kReach + 1 : 0, heads.count, 2)};
      StepAttentionOp op{.heads = heads,
                         .key_starts = put(starts),
                         .key_counts = put(counts),
                         .queries = put(problem.queries, dtype(), 8),
                         .keys = put(problem.keys, dtype(), 16),
                         .values = put(problem.values, dtype()),
                         .output = poisoned(4, heads.width(), dtype(), 8)};
      if (extends) {
        const Matrix new_keys = random(4, heads.width());
        const Matrix new_values = random(4, heads.width());
        op.bias = {put(problem.bias, dtype()), put(reversed_buckets())};
        op.new_keys = put(new_keys, dtype());
        op.new_values = put(new_values, dtype(), 8);
        for (int64_t row = 0; row < 4; ++row) {
          for (int64_t col = 0; col < heads.width(); ++col) {
            problem.keys(starts[row] + counts[row] - 1, col) = new_keys(row, col);
            problem.values(starts[row] + counts[row] - 1, col) = new_values(row, col);
          }
        }
      }
      kernels_->attend_step(op);

      Matrix expected(4, heads.width());
      for (int64_t row = 0; row < 4; ++row) problem.attend(row, counts[row] - 1, starts[row], counts[row], expected);
      expect_close(op.output, expected, dtype());
      EXPECT_TRUE(get(op.keys).values == problem.keys.values);
      EXPECT_TRUE(get(op.values).values == problem.values.values);
    }
  }
}

// T5 does not scale its scores, so they can pass the range of exp.
TEST_P(KernelTest, AttendsWithHugeScores) {
  const Heads heads{1, 64, 1};
  Matrix keys(100, 64, -4);
  for (int64_t col = 0; col < 64; ++col) keys(77, col) = 4;
  const Matrix values = random(100, 64);
  Matrix expected(1, 64);
  for (int64_t col = 0; col < 64; ++col) expected(0, col) = values(77, col);

  const Tensor query = put(Matrix(1, 64, 4), dtype());
  const Tensor whole = poisoned(1, 64, dtype());
  kernels_->attend({heads,
                    {},
                    false,
                    {put({0, 1}), 1, 1},
                    {put({0, 100}), 1, 100},
                    query,
                    put(keys, dtype()),
                    put(values, dtype()),
                    whole});
  expect_close(whole, expected, DType::f32);
  const Tensor step = poisoned(1, 64, dtype());
  kernels_->attend_step(
      {heads, {}, put({0}), put({100}), query, put(keys, dtype()), put(values, dtype()), {}, {}, step});
  expect_close(step, expected, DType::f32);
}

}  // namespace partita
