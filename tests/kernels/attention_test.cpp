#include <fmt/format.h>

#include "tests/kernels/attention_problem.h"

namespace partita {
namespace {

class AttentionTest : public AttentionFixture {
 protected:
  // The keys and values of the sequences after the first `finite` are NaN.
  void check(const Case& test, const Heads& heads, size_t finite) {
    SCOPED_TRACE(fmt::format("{}, head size {}", test.name, heads.size));
    const auto query_offsets = offsets_of(test.query_lengths);
    const auto key_offsets = offsets_of(test.key_lengths);
    Problem problem = make_problem(heads, test.window, query_offsets.back(), key_offsets.back(), test.bias);
    for (Matrix* memory : {&problem.keys, &problem.values}) {
      std::fill(memory->values.begin() + key_offsets[finite] * memory->cols, memory->values.end(), NAN);
    }
    const Tensor output = poisoned(problem.queries.rows, heads.width(), dtype(), 8);
    kernels_->attend({problem.heads,
                      bias_of(problem),
                      test.causal,
                      sequences(test.query_lengths),
                      sequences(test.key_lengths),
                      put(problem.queries, dtype(), 16),
                      {put(problem.keys, dtype(), 8), put(problem.values, dtype())},
                      output});

    Matrix expected(query_offsets[finite], heads.width());
    test.for_each_query(finite, [&](int64_t row, int64_t position, const auto& key_rows) {
      problem.attend(row, position, key_rows, expected);
    });
    expect_close(output.slice_rows(0, expected.rows), expected, dtype());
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
        Case{"last queries", lengths, {130, 65, 71, 9, 101, 300}, true, Bias::by_distance, 0, 150},
        Case{"cross", {3, 0, 70, 16}, {129, 5, 1, 64}, false, Bias::none}}) {
    for (const Heads& heads : kHeads) check(test, heads, test.query_lengths.size());
  }
}

// Long sequences have a kernel of their own on Hopper, which reads on into the next sequence.
TEST_P(AttentionTest, WithinLongSequencesBesideOneThatIsNotFinite) {
  const std::vector<int32_t> lengths{1100, 1, 0, 577, 600, 70};
  for (const Case& test :
       {Case{"decoder", lengths, lengths, true}, Case{"window", lengths, lengths, true, Bias::none, 0, 150},
        Case{"growing keys", lengths, lengths, true, Bias::growing_keys},
        Case{"last queries", lengths, {1137, 700, 4, 577, 1115, 70}, true},
        Case{"cross", lengths, {3, 64, 9, 130, 520, 70}, false}}) {
    check(test, {2, 128, 1, 2}, 5);
  }
}

// Empty sequences make the others short on average, which takes another kernel and another numbering of the tiles.
TEST_P(AttentionTest, GivesLongSequencesTheSameBitsAmongShortOnes) {
  if (!is_on_gpu()) GTEST_SKIP() << "the CPU has one kernel";
  const std::vector<int32_t> lengths{1700, 1, 513, 70};
  std::vector<int32_t> with_empty_ones = lengths;
  with_empty_ones.resize(40);
  for (const Heads& heads : kHeads) {
    for (const auto& [kind, window] :
         {std::pair{Bias::none, 0}, {Bias::cap, 700}, {Bias::sinks, 128}, {Bias::growing_keys, 0}}) {
      const Problem problem = make_problem(heads, window, offsets_of(lengths).back(), offsets_of(lengths).back(), kind);
      const auto attend = [&](const Sequences& all) {
        const Tensor output = poisoned(problem.queries.rows, heads.width(), dtype());
        kernels_->attend({problem.heads,
                          bias_of(problem),
                          true,
                          all,
                          all,
                          put(problem.queries, dtype()),
                          {put(problem.keys, dtype()), put(problem.values, dtype())},
                          output});
        return get(output).values;
      };
      EXPECT_TRUE(attend(sequences(lengths)) == attend(sequences(with_empty_ones))) << heads.size << ", " << window;
    }
  }
}

TEST_P(AttentionTest, GivesTheLastQueriesTheBitsOfTheWholeSequence) {
  for (const Heads& heads : kHeads) {
    const Problem problem = make_problem(heads, 0, 700, 700, Bias::none);
    const Tensor queries = put(problem.queries, dtype());
    const KeyValues memory{put(problem.keys, dtype()), put(problem.values, dtype())};
    const Tensor whole = poisoned(700, heads.width(), dtype());
    kernels_->attend({heads, {}, true, sequences({700}), sequences({700}), queries, memory, whole});
    for (const int32_t count : {3, 150, 599}) {
      const Tensor last = poisoned(count, heads.width(), dtype());
      kernels_->attend({heads,
                        {},
                        true,
                        sequences({count}),
                        sequences({700}),
                        queries.slice_rows(700 - count, count),
                        memory,
                        last});
      EXPECT_TRUE(get(last).values == get(whole.slice_rows(700 - count, count)).values) << heads.size << ", " << count;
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
}

INSTANTIATE_TEST_SUITE_P(On, AttentionTest, KernelTest::all_settings(), KernelTest::name_of_setting);

}  // namespace
}  // namespace partita
