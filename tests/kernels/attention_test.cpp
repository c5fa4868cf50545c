#include <fmt/format.h>

#include "tests/kernels/attention_problem.h"

namespace partita {
namespace {

class AttentionTest : public AttentionFixture {};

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

// Long sequences have a kernel of their own on Hopper, which reads on into the next sequence.
TEST_P(AttentionTest, WithinLongSequencesBesideOneThatIsNotFinite) {
  const std::vector<int32_t> lengths{1100, 1, 0, 577, 600, 70};
  for (const Case& test :
       {Case{"decoder", lengths, lengths, true}, Case{"window", lengths, lengths, true, Bias::none, 0, 150},
        Case{"cross", lengths, {3, 64, 9, 130, 520, 70}, false}}) {
    SCOPED_TRACE(test.name);
    const auto query_offsets = offsets_of(test.query_lengths);
    const auto key_offsets = offsets_of(test.key_lengths);
    Problem problem = make_problem({2, 128, 1, 2}, test.window, query_offsets.back(), key_offsets.back(), Bias::none);
    for (Matrix* memory : {&problem.keys, &problem.values}) {
      std::fill(&(*memory)(key_offsets[5], 0), memory->values.data() + memory->values.size(), NAN);
    }
    const Tensor output = poisoned(problem.queries.rows, problem.heads.width(), dtype(), 8);
    kernels_->attend({problem.heads,
                      {},
                      test.causal,
                      sequences(test.query_lengths),
                      sequences(test.key_lengths),
                      put(problem.queries, dtype(), 16),
                      {put(problem.keys, dtype(), 8), put(problem.values, dtype())},
                      output});

    Matrix expected(query_offsets[5], problem.heads.width());
    for (size_t sequence = 0; sequence < 5; ++sequence) {
      for (int64_t position = 0; position < test.query_lengths[sequence]; ++position) {
        const int64_t seen = test.causal ? position + 1 : test.key_lengths[sequence];
        problem.attend(query_offsets[sequence] + position, position, range(key_offsets[sequence], seen), expected);
      }
    }
    expect_close(output.slice_rows(0, expected.rows), expected, dtype());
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
}

INSTANTIATE_TEST_SUITE_P(On, AttentionTest, KernelTest::all_settings(), KernelTest::name_of_setting);

}  // namespace
}  // namespace partita
