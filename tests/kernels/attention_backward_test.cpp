#include <fmt/format.h>

#include "tests/kernels/attention_problem.h"

namespace partita {
namespace {

// Sums, each with the squares of its terms. Gradients cancel, so their rounding goes by the terms and not the result.
struct Sums {
  Sums(int64_t rows, int64_t cols) : values(rows, cols), squares(rows, cols) {}

  void add(int64_t row, int64_t col, double term, double size) {
    values(row, col) += term;
    squares(row, col) += size * size;
  }

  Matrix values;
  Matrix squares;
};

int32_t dropout_key(int64_t row) { return static_cast<int32_t>(row * 7919 - 1000); }

// The chain rule, one query of one head at a time.
struct Expected {
  Expected(const Problem& problem, const Case& test, const Dropout& dropout, const Matrix& output_gradient)
      : output(problem.queries.rows, problem.queries.cols),
        log_sums(output.rows, problem.heads.count),
        queries(output.rows, output.cols),
        keys(problem.keys.rows, problem.keys.cols),
        values(keys),
        bias(2 * kReach + 1, problem.heads.count) {
    test.for_each_query(test.query_lengths.size(), [&](int64_t row, int64_t position, const auto& key_rows) {
      for (int head = 0; head < problem.heads.count; ++head) {
        add(problem, row, position, head, key_rows, DropoutRow(dropout, dropout_key(row), head), output_gradient);
      }
    });
  }

  void add(const Problem& problem, int64_t row, int64_t position, int64_t head, const std::vector<int64_t>& key_rows,
           const DropoutRow& mask, const Matrix& output_gradient) {
    const Heads& heads = problem.heads;
    const int64_t start = head * heads.size;
    const int64_t key_start = head / heads.group * heads.size;
    const auto [weights, log_sum] = problem.softmax(row, position, head, key_rows);
    log_sums(row, head) = log_sum;

    std::vector<double> weight_gradients(weights.size());
    for (size_t key = 0; key < weights.size(); ++key) {
      const double factor = mask.factor(key);
      for (int i = 0; i < heads.size; ++i) {
        const double value = problem.values(key_rows[key], key_start + i);
        const double term = weights[key] * factor * output_gradient(row, start + i);
        output(row, start + i) += weights[key] * factor * value;
        values.add(key_rows[key], key_start + i, term, term);
        weight_gradients[key] += factor * value * output_gradient(row, start + i);
      }
    }

    const double mean = std::inner_product(weights.begin(), weights.end(), weight_gradients.begin(), 0.0);
    const double mean_size = std::sqrt(heads.size);  // of a dot product of standard normal values
    if (problem.kind == Bias::sinks) {
      const double weight = std::exp(problem.bias(0, head) - log_sum);
      bias.add(0, head, -weight * mean, weight * (std::abs(mean) + mean_size));
    }
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      const double capped = heads.cap > 0 ? problem.score(row, head, key_rows[key]) / heads.cap : 0;
      const double gradient = weights[key] * (weight_gradients[key] - mean) * (1 - capped * capped);
      const double size = weights[key] * (std::abs(weight_gradients[key]) + mean_size);
      if (problem.kind == Bias::by_distance) bias.add(bucket_of(key - position), head, gradient, size);
      for (int i = 0; i < heads.size; ++i) {
        const double by_key = heads.score_scale * problem.keys(key_rows[key], key_start + i);
        const double by_query = heads.score_scale * problem.queries(row, start + i);
        queries.add(row, start + i, gradient * by_key, size * by_key);
        keys.add(key_rows[key], key_start + i, gradient * by_query, size * by_query);
      }
    }
  }

  Matrix output, log_sums;
  Sums queries, keys, values, bias;
};

class AttentionBackwardTest : public AttentionFixture {
 protected:
  // `actual` holds the sums from column `first` on.
  static void expect_sums(const char* name, const Matrix& actual, int64_t first, const Sums& expected) {
    // A few roundings of each term. The floor is for fp16's subnormal numbers, which are 6e-8 apart.
    const double tolerance = dtype() == DType::f32 ? 2e-5 : dtype() == DType::f16 ? 1.5e-3 : 1.2e-2;
    const double floor = dtype() == DType::f16 ? 1e-6 : 0;
    for (int64_t row = 0; row < expected.values.rows; ++row) {
      for (int64_t col = 0; col < expected.values.cols; ++col) {
        const double size = std::sqrt(expected.squares(row, col)) + std::abs(expected.values(row, col));
        ASSERT_NEAR(actual(row, first + col), expected.values(row, col), tolerance * size + floor)
            << "in the gradient of the " << name << ", at row " << row << ", column " << col;
      }
    }
  }

  void check(const Case& test, const Heads& shape) {
    SCOPED_TRACE(fmt::format("{}, head size {}", test.name, shape.size));
    const int64_t rows = offsets_of(test.query_lengths).back();
    const Problem problem = make_problem(shape, test.window, rows, offsets_of(test.key_lengths).back(), test.bias);
    const Heads& heads = problem.heads;
    const Matrix output_gradient = random(rows, heads.width());
    const Matrix earlier_bias_gradient = random(2 * kReach + 1, heads.count);
    std::vector<int32_t> dropout_keys(rows);
    for (int64_t row = 0; row < rows; ++row) dropout_keys[row] = dropout_key(row);

    const AttentionOp forward{problem.heads,
                              bias_of(problem),
                              test.causal,
                              sequences(test.query_lengths),
                              sequences(test.key_lengths),
                              put(problem.queries, dtype(), 16),
                              {put(problem.keys, dtype(), 8), put(problem.values, dtype())},
                              poisoned(rows, heads.width(), dtype(), 8),
                              {test.dropout, 5, put(dropout_keys)},
                              poisoned(rows, heads.count, DType::f32, 1)};
    kernels_->attend(forward);
    Expected expected(problem, test, forward.dropout, output_gradient);
    expect_close(forward.output, expected.output, dtype());
    const Matrix log_sums = get(forward.log_sums);
    for (size_t i = 0; i < log_sums.values.size(); ++i)
      ASSERT_NEAR(log_sums.values[i], expected.log_sums.values[i], 2e-5);

    const auto backward = [&] {
      const int64_t scratch =
          AttentionBackwardOp::scratch_size(heads, forward.bias.max_distance(), forward.query_sequences.count, rows);
      const Tensor memory_gradient = poisoned(problem.keys.rows, 2 * heads.key_width(), dtype(), 8);
      const Tensor bias_gradient = put(earlier_bias_gradient, DType::f32);
      const AttentionBackwardOp op{forward,
                                   put(output_gradient, dtype(), 24),
                                   poisoned(rows, heads.width(), dtype(), 32),
                                   KeyValues::halves(memory_gradient),
                                   test.bias == Bias::by_distance ? bias_gradient : Tensor(),
                                   poisoned(1, scratch, DType::f32),
                                   test.bias == Bias::sinks ? bias_gradient.slice_rows(0, 1) : Tensor()};
      kernels_->attend_backward(op);
      return std::tuple(get(op.query_gradient), get(memory_gradient), get(bias_gradient));
    };
    const auto [queries, memory, bias] = backward();
    expect_sums("queries", queries, 0, expected.queries);
    expect_sums("keys", memory, 0, expected.keys);
    expect_sums("values", memory, heads.key_width(), expected.values);
    if (test.bias == Bias::by_distance || test.bias == Bias::sinks) {
      for (size_t i = 0; i < bias.values.size(); ++i) expected.bias.values.values[i] += earlier_bias_gradient.values[i];
      expect_sums("bias", bias, 0, expected.bias);
    }

    const auto [queries_again, memory_again, bias_again] = backward();
    EXPECT_TRUE(queries_again.values == queries.values);
    EXPECT_TRUE(memory_again.values == memory.values);
    EXPECT_TRUE(bias_again.values == bias.values);
  }
};

TEST_P(AttentionBackwardTest, WithinPackedSequences) {
  const std::vector<int32_t> lengths{1, 64, 7, 0, 131};
  for (const Case& test : {Case{"encoder", lengths, lengths, false, Bias::by_distance, 0.1F},
                           Case{"decoder", lengths, lengths, true, Bias::by_distance},
                           Case{"plain decoder", lengths, lengths, true, Bias::none},
                           Case{"ALiBi", lengths, lengths, true, Bias::by_key, 0.5F},
                           Case{"short window", lengths, lengths, true, Bias::by_key, 0, 3},
                           Case{"window", lengths, lengths, true, Bias::none, 0.25F, 70},
                           Case{"sinks", lengths, lengths, true, Bias::sinks, 0.25F, 70},
                           Case{"cap", lengths, lengths, true, Bias::cap, 0.25F},
                           Case{"cross", {3, 0, 70, 16}, {129, 5, 1, 64}, false, Bias::none, 0.1F}}) {
    for (const Heads& heads : kHeads) check(test, heads);
  }
}

TEST_P(AttentionBackwardTest, WithQueriesForTheLastKeysOnly) {
  const std::vector<int32_t> queries{3, 70, 0, 17, 131};
  const std::vector<int32_t> keys{200, 70, 5, 81, 168};
  for (const Case& test :
       {Case{"decoder", queries, keys, true, Bias::by_distance, 0.1F}, Case{"ALiBi", queries, keys, true, Bias::by_key},
        Case{"window", queries, keys, true, Bias::none, 0, 20}}) {
    for (const Heads& heads : kHeads) check(test, heads);
  }
}

// Long enough for tiles that a window leaves out, and others that it holds whole.
TEST_P(AttentionBackwardTest, WithALongWindow) {
  check({"decoder", {333}, {333}, true, Bias::by_distance, 0.1F, 150}, {2, 64, 1, 2});
}

// These have kernels of their own on Hopper.
TEST_P(AttentionBackwardTest, WithinLongSequences) {
  if (!is_on_gpu() || dtype() == DType::f32) GTEST_SKIP() << "it has one kernel";
  const std::vector<int32_t> lengths{650, 1, 0, 385};
  for (const Case& test :
       {Case{"decoder", lengths, lengths, true}, Case{"sinks", lengths, lengths, true, Bias::sinks, 0, 150},
        Case{"last queries", lengths, {687, 300, 4, 385}, true, Bias::cap, 0, 200},
        Case{"cross", lengths, {130, 64, 9, 260}, false}}) {
    for (const Heads& heads :
         {Heads{2, 64, 1, 2}, Heads{2, 40, 1}, Heads{2, 128, 1, 2}, Heads{1, 72, 0.25F}, Heads{2, 256, 0.5F, 2}})
      check(test, heads);
  }
  // Large groups take a window's queries in bands.
  for (const Heads& heads : {Heads{5, 64, 1, 5}, Heads{3, 128, 1, 3}}) {
    check({"bands", {900, 385}, {900, 385}, true, Bias::none, 0, 200}, heads);
    check({"bands of last queries", {650, 300}, {837, 300}, true, Bias::none, 0, 129}, heads);
  }
  check({"one long among short", {1, 1600, 2, 1, 3, 1}, {1, 1600, 2, 1, 3, 1}, true}, {1, 64, 1});
}

TEST_P(AttentionBackwardTest, WithManyHeadsAndSequences) {
  const std::vector<int32_t> lengths{9, 130, 1, 16, 17, 33, 2};
  check({"decoder", lengths, lengths, true, Bias::by_distance, 0.1F}, {12, 8, 1, 2});
}

TEST_P(AttentionBackwardTest, WithNoQueryAtAll) {
  for (const Heads& heads : kHeads) check({"cross", {0, 0}, {70, 3}, false, Bias::none}, heads);
}

INSTANTIATE_TEST_SUITE_P(On, AttentionBackwardTest, KernelTest::all_settings(), KernelTest::name_of_setting);

}  // namespace
}  // namespace partita
