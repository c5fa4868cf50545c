#include <fmt/core.h>

#include "attention_problem.h"

namespace partita {
namespace {

using AttentionTest = AttentionFixture;

TEST_P(AttentionTest, WithinPackedSequences) {
  const std::vector<int32_t> lengths{1, 65, 7, 0, 64, 203};
  for (const Case& test :
       {Case{"encoder", lengths, lengths, false, Bias::by_distance},
        Case{"decoder", lengths, lengths, true, Bias::by_distance},
        Case{"plain decoder", lengths, lengths, true, Bias::none}, Case{"ALiBi", lengths, lengths, true, Bias::by_key},
        Case{"short window", lengths, lengths, true, Bias::by_key, 0, 3},
        Case{"long window", lengths, lengths, true, Bias::none, 0, 150},
        Case{"cross", {3, 0, 70, 16}, {129, 5, 1, 64}, false, Bias::none}}) {
    for (const Heads& heads : kHeads) {
      SCOPED_TRACE(fmt::format("{}, head size {}", test.name, heads.size));
      const auto query_offsets = offsets_of(test.query_lengths);
      const auto key_offsets = offsets_of(test.key_lengths);
      const Problem problem = make_problem(heads, test.window, query_offsets.back(), key_offsets.back(), test.bias);
      const Tensor output = poisoned(problem.queries.rows, heads.width(), dtype(), 8);
      kernels_->attend({problem.heads,
                        bias_of(problem),
                        test.causal,
                        sequences(test.query_lengths),
                        sequences(test.key_lengths),
                        put(problem.queries, dtype(), 16),
                        {put(problem.keys, dtype(), 8), put(problem.values, dtype())},
                        output});

      Matrix expected(problem.queries.rows, heads.width());
      for (size_t sequence = 0; sequence < test.query_lengths.size(); ++sequence) {
        for (int64_t position = 0; position < test.query_lengths[sequence]; ++position) {
          const int64_t seen = test.causal ? position + 1 : test.key_lengths[sequence];
          problem.attend(query_offsets[sequence] + position, position, range(key_offsets[sequence], seen), expected);
        }
      }
      expect_close(output, expected, dtype());
    }
  }
}

TEST_P(AttentionTest, ToASourceAndACache) {
  struct StepCase {
    const char* name;
    std::vector<int32_t> source_lengths, own_lengths;
    Bias bias;
    bool reordered = false;
    int window = 0;
  };
  // One matrix holds the rows' caches, and then the sources.
  constexpr int kRows = 4;
  constexpr int32_t kCapacity = 270;
  constexpr int32_t kSources = kRows * kCapacity;
  const std::vector<int32_t> starts{kSources, kSources + 9, kSources + 9, kSources + 40};
  for (const StepCase& test :
       {StepCase{"cross", {1, 257, 33, 300}, {}, Bias::none}, StepCase{"own", {}, {1, 270, 33, 2}, Bias::by_distance},
        StepCase{"beams", {}, {257, 257, 257, 257}, Bias::by_distance, true},
        StepCase{"prompt and beams", {0, 300, 300, 5}, {40, 40, 40, 40}, Bias::by_key, true},
        StepCase{"window", {0, 300, 7, 5}, {1, 9, 270, 16}, Bias::by_key, false, 20}}) {
    for (const Heads& heads : kHeads) {
      SCOPED_TRACE(fmt::format("{}, head size {}", test.name, heads.size));
      Problem problem = make_problem(heads, test.window, kRows, kSources + 340, test.bias);
      const KeyValues memory{put(problem.keys, dtype(), 16), put(problem.values, dtype())};
      StepAttentionOp op{problem.heads, bias_of(problem), put(problem.queries, dtype(), 8),
                         poisoned(kRows, heads.width(), dtype(), 8)};
      std::vector<std::vector<int64_t>> key_rows(kRows);
      if (!test.source_lengths.empty()) {
        op.source = memory;
        op.source_starts = put(starts);
        op.source_lengths = put(test.source_lengths);
        for (int row = 0; row < kRows; ++row) key_rows[row] = range(starts[row], test.source_lengths[row]);
      }
      if (!test.own_lengths.empty()) {
        const Matrix keys = random(kRows, heads.key_width());
        const Matrix values = random(kRows, heads.key_width());
        std::vector<int32_t> owners(kSources, -1);
        std::vector<int32_t> positions;
        for (int32_t row = 0; row < kRows; ++row) {
          for (int32_t key = 0; key < test.own_lengths[row]; ++key) {
            const bool moved = test.reordered && key + 1 < test.own_lengths[row];
            if (moved) owners[row * kCapacity + key] = (row + key / 3) % kRows;
            key_rows[row].push_back((moved ? owners[row * kCapacity + key] : row) * kCapacity + key);
          }
          positions.push_back(static_cast<int32_t>(key_rows[row].size()) - 1);
          for (int64_t col = 0; col < keys.cols; ++col) {
            problem.keys(key_rows[row].back(), col) = keys(row, col);
            problem.values(key_rows[row].back(), col) = values(row, col);
          }
        }
        op.positions = put(positions);
        op.fresh = {put(keys, dtype()), put(values, dtype(), 8)};
        op.cache = memory;
        op.capacity = kCapacity;
        if (test.reordered) op.owners = put(owners, kCapacity);
      }
      kernels_->attend_step(op);

      Matrix expected(kRows, heads.width());
      for (int row = 0; row < kRows; ++row) problem.attend(row, std::ssize(key_rows[row]) - 1, key_rows[row], expected);
      expect_close(op.output, expected, dtype());
      EXPECT_TRUE(get(memory.keys).values == problem.keys.values);
      EXPECT_TRUE(get(memory.values).values == problem.values.values);
    }
  }
}

// T5 does not scale its scores, so they can pass the range of exp.
TEST_P(AttentionTest, WithHugeScores) {
  const Heads heads{1, 64, 1};
  Matrix keys(100, 64, -4);
  for (int64_t col = 0; col < 64; ++col) keys(77, col) = 4;
  const Matrix values = random(100, 64);
  Matrix expected(1, 64);
  for (int64_t col = 0; col < 64; ++col) expected(0, col) = values(77, col);

  const Tensor query = put(Matrix(1, 64, 4), dtype());
  const KeyValues memory{put(keys, dtype()), put(values, dtype())};
  const Tensor whole = poisoned(1, 64, dtype());
  kernels_->attend({heads, {}, false, sequences({1}), sequences({100}), query, memory, whole});
  expect_close(whole, expected, DType::f32);
  const Tensor step = poisoned(1, 64, dtype());
  kernels_->attend_step({heads, {}, query, step, memory, put({0}), put({100})});
  expect_close(step, expected, DType::f32);
}

INSTANTIATE_TEST_SUITE_P(On, AttentionTest, KernelTest::all_settings(), KernelTest::name_of_setting);

}  // namespace
}  // namespace partita
