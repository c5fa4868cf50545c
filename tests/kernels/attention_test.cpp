#include <fmt/format.h>

#include "tests/kernels/attention_problem.h"

namespace partita {
namespace {

struct StepCase {
  const char* name;
  std::vector<int32_t> source_lengths, own_lengths;
  Bias bias;
  bool reordered = false;
  int window = 0;
};

class AttentionTest : public AttentionFixture {
 protected:
  void check_step(const StepCase& test, const Heads& heads) {
    const auto longest = [](const std::vector<int32_t>& lengths) {
      return lengths.empty() ? 0 : std::ranges::max(lengths);
    };
    const auto rows = static_cast<int32_t>(std::max(test.source_lengths.size(), test.own_lengths.size()));
    const int32_t capacity = longest(test.own_lengths);
    const int32_t longest_source = longest(test.source_lengths);
    // One matrix holds the rows' caches, and then the sources, which overlap.
    const int32_t sources = rows * capacity;
    std::vector<int32_t> starts(rows);
    for (int32_t row = 0; row < rows; ++row) starts[row] = sources + (row + 1) / 2 * 9 % 40;
    SCOPED_TRACE(fmt::format("{}, {} rows, head size {}", test.name, rows, heads.size));
    Problem problem = make_problem(heads, test.window, rows, sources + 40 + longest_source, test.bias);
    const KeyValues memory{put(problem.keys, dtype(), 16), put(problem.values, dtype())};
    DecodeAttentionOp op{problem.heads, bias_of(problem), put(problem.queries, dtype(), 8),
                         poisoned(rows, heads.width(), dtype(), 8)};
    op.most_keys = longest_source + capacity;
    std::vector<std::vector<int64_t>> key_rows(rows);
    if (!test.source_lengths.empty()) {
      op.prompt = memory;
      op.prompt_starts = put(starts);
      op.prompt_lengths = put(test.source_lengths);
      for (int row = 0; row < rows; ++row) key_rows[row] = range(starts[row], test.source_lengths[row]);
    }
    if (!test.own_lengths.empty()) {
      const Matrix keys = random(rows, heads.key_width());
      const Matrix values = random(rows, heads.key_width());
      std::vector<int32_t> owners(sources, -1);
      std::vector<int32_t> positions;
      for (int32_t row = 0; row < rows; ++row) {
        for (int32_t key = 0; key < test.own_lengths[row]; ++key) {
          const bool moved = test.reordered && key + 1 < test.own_lengths[row];
          if (moved) owners[row * capacity + key] = (row + key / 3) % rows;
          key_rows[row].push_back((moved ? owners[row * capacity + key] : row) * capacity + key);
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
      op.capacity = capacity;
      if (test.reordered) op.owners = put(owners, capacity);
    }
    kernels_->attend_decode(op);

    Matrix expected(rows, heads.width());
    for (int row = 0; row < rows; ++row) problem.attend(row, std::ssize(key_rows[row]) - 1, key_rows[row], expected);
    expect_close(op.output, expected, dtype());
    EXPECT_TRUE(get(memory.keys).values == problem.keys.values);
    EXPECT_TRUE(get(memory.values).values == problem.values.values);
  }
};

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
  for (const StepCase& test :
       {StepCase{"cross", {1, 257, 33, 300}, {}, Bias::none}, StepCase{"own", {}, {1, 270, 33, 2}, Bias::by_distance},
        StepCase{"beams", {}, {257, 257, 257, 257}, Bias::by_distance, true},
        StepCase{"prompt and beams", {0, 300, 300, 5}, {40, 40, 40, 40}, Bias::by_key, true},
        StepCase{"window", {0, 300, 7, 5}, {1, 9, 270, 16}, Bias::by_key, false, 20}}) {
    for (const Heads& heads : kHeads) check_step(test, heads);
  }
}

// A GPU divides each of these rows between blocks, of which the shorter rows use fewer.
TEST_P(AttentionTest, ToALongPast) {
  for (const StepCase& test : {StepCase{"cross", {5003, 1, 1025}, {}, Bias::none},
                               StepCase{"prompt and beams", {1500, 1500, 3}, {90, 90, 90}, Bias::by_distance, true},
                               StepCase{"window", {3001, 10}, {7, 1300}, Bias::by_distance, false, 1111}}) {
    for (const Heads& heads : kHeads) check_step(test, heads);
  }
}

// A GPU gives each row and head fewer warps as the rows grow in number.
TEST_P(AttentionTest, ForManyRows) {
  for (const int rows : {11, 23, 71}) {
    StepCase test{"prompt and beams", {}, std::vector<int32_t>(rows, 19), Bias::by_distance, true};
    for (int row = 0; row < rows; ++row) test.source_lengths.push_back(row * 7 % 61);
    for (const int size : {13, 64, 128}) check_step(test, {32, size, 0.5F, 8});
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
  kernels_->attend_decode({heads, {}, query, step, memory, put({0}), put({100})});
  expect_close(step, expected, DType::f32);
}

INSTANTIATE_TEST_SUITE_P(On, AttentionTest, KernelTest::all_settings(), KernelTest::name_of_setting);

}  // namespace
}  // namespace partita
