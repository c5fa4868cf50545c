// The experts' products, against plain loops in fp64. Routing and mixing are held against torch, end to end.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "tests/kernels/harness.h"

namespace partita {
namespace {

struct ExpertShape {
  int experts;
  int chosen;
  int64_t tokens;
  int64_t outputs;
  int64_t inputs;
};

// Either side of the limits on alignment, on a tile's rows and columns, on few pairs, and on whole
// panels. The last has more tiles than a GPU has multiprocessors.
constexpr std::array kExpertShapes{ExpertShape{5, 2, 9, 14, 23},    ExpertShape{6, 3, 170, 272, 136},
                                   ExpertShape{40, 4, 3, 48, 520},  ExpertShape{3, 1, 1, 16, 8},
                                   ExpertShape{6, 3, 90, 320, 128}, ExpertShape{150, 140, 2, 64, 320}};

class ExpertsTest : public KernelTest {
 protected:
  // The first expert gets most of the tokens, and the last gets none.
  void choose(const ExpertShape& shape) {
    experts_.clear();
    for (int64_t token = 0; token < shape.tokens; ++token) {
      for (int i = 0; i < shape.chosen; ++i)
        experts_.push_back(static_cast<int32_t>(((token % 5 == 4 ? token : 0) + i) % (shape.experts - 1)));
    }
    choices_ = {shape.experts, shape.chosen, put(experts_), put(experts_),
                put(std::vector<int32_t>(shape.experts + 1))};
    kernels_->experts().sort(choices_);
  }

  // Calls `body(pair, row of the stack, output, input)` for each term of the products.
  void for_each_term(const ExpertShape& shape, const ExpertRows& rows, auto body) const {
    for (int64_t pair = 0; pair < std::ssize(experts_); ++pair) {
      for (int64_t output = 0; output < shape.outputs; ++output) {
        const int64_t row =
            rows.interleaved ? output * shape.experts + experts_[pair] : experts_[pair] * shape.outputs + output;
        for (int64_t input = 0; input < shape.inputs; ++input) body(pair, row, output, input);
      }
    }
  }

  std::vector<int32_t> experts_;
  ExpertChoices choices_;
};

TEST_P(ExpertsTest, MultipliesInAllThreeDirections) {
  for (const ExpertShape& shape : kExpertShapes) {
    for (const bool is_lora : {false, true}) {
      SCOPED_TRACE(fmt::format("{} tokens, as LoRA's B: {}", shape.tokens, is_lora));
      choose(shape);
      const int64_t pairs = std::ssize(experts_);
      const ExpertRows rows{shape.outputs, is_lora};
      const float scale = is_lora ? 0.5F : 1;
      const Matrix stack = random(shape.experts * shape.outputs, shape.inputs);
      const Matrix bias = random(is_lora ? 0 : 1, stack.rows);
      const Matrix input = random(shape.tokens, shape.inputs);
      const Matrix gradient = random(pairs, shape.outputs);
      Matrix output(pairs, shape.outputs);
      Matrix input_gradient = is_lora ? random(pairs, shape.inputs) : Matrix(pairs, shape.inputs);
      Matrix sums = is_lora ? random(stack.rows, stack.cols) : Matrix(stack.rows, stack.cols);
      const auto start = [&](const Matrix& before, DType type) {
        return is_lora ? put(before, type) : poisoned(before.rows, before.cols, type);
      };
      const ExpertLinearOp forward{.choices = choices_,
                                   .rows = rows,
                                   .input = put(input, dtype()),
                                   .bias = is_lora ? Tensor() : put(bias, dtype()),
                                   .output = poisoned(pairs, shape.outputs, dtype(), 8),
                                   .scale = scale};
      const ExpertLinearOp backward{.choices = choices_,
                                    .rows = rows,
                                    .input = put(gradient, dtype()),
                                    .output = start(input_gradient, dtype()),
                                    .transposes = false,
                                    .accumulate = is_lora,
                                    .scale = scale};
      const ExpertGradientOp to_weights{choices_, rows, backward.input, forward.input, start(sums, DType::f32),
                                        is_lora,  scale};
      for_each_term(shape, rows, [&](int64_t pair, int64_t row, int64_t out, int64_t in) {
        const double value = input(pair / shape.chosen, in);
        output(pair, out) += scale * value * stack(row, in) + (is_lora || in > 0 ? 0 : bias(0, row));
        input_gradient(pair, in) += scale * gradient(pair, out) * stack(row, in);
        sums(row, in) += scale * gradient(pair, out) * value;
      });

      const Tensor weights = put(stack, dtype());
      kernels_->expert_linear(weights, forward);
      kernels_->expert_linear(weights, backward);
      kernels_->experts().add_gradient(to_weights);
      expect_close(forward.output, output, dtype());
      expect_close(backward.output, input_gradient, dtype());
      expect_close(to_weights.sums, sums, DType::f32);
    }
  }
}

// With its norm and its gate, and in depth past the length at which other sums restart.
TEST_P(ExpertsTest, GivesATokenTheSameBitsAloneAndAmongMany) {
  for (const ExpertShape& shape :
       {ExpertShape{9, 2, 150, 80, 2048}, ExpertShape{4, 2, 20, 16, 14336}, kExpertShapes[0]}) {
    const Tensor stack = put(random(shape.experts * shape.outputs, shape.inputs, 0.02), dtype());
    ExpertLinearOp op{.rows = {shape.outputs},
                      .norm = Norm{NormKind::rms, put(random(1, shape.inputs), dtype()), {}, 1e-6F},
                      .bias = put(random(1, stack.rows), dtype()),
                      .activation = Activation::silu,
                      .norm_scratch = poisoned(shape.tokens, shape.inputs, dtype()),
                      .matmul_scratch = poisoned(shape.tokens * shape.chosen, shape.outputs, dtype())};
    const Tensor input = put(random(shape.tokens, shape.inputs), DType::f32);
    std::vector<double> among_many;
    for (const int64_t tokens : {shape.tokens, int64_t{2}, int64_t{1}}) {
      choose({shape.experts, shape.chosen, tokens});
      op.choices = choices_;
      op.input = input.slice_rows(0, tokens);
      op.output = poisoned(tokens * shape.chosen, shape.outputs / 2, dtype());
      kernels_->expert_linear(stack, op);
      const std::vector<double> values = get(op.output).values;
      if (among_many.empty()) among_many = values;
      EXPECT_TRUE(std::equal(values.begin(), values.end(), among_many.begin())) << tokens << " of " << shape.tokens;
    }
  }
}

// Seven ranks cut most experts in two, and the last rank has only the one that nobody chose.
TEST_P(ExpertsTest, GivesTheSameBitsFromShards) {
  constexpr int64_t kRanks = 7;
  for (const ExpertShape& shape : kExpertShapes) {
    choose(shape);
    const int64_t pairs = std::ssize(experts_);
    const Tensor stack = put(random(shape.experts * shape.outputs, shape.inputs), dtype());
    const ExpertLinearOp whole{.choices = choices_,
                               .rows = {shape.outputs},
                               .input = put(random(pairs, shape.inputs), dtype()),
                               .bias = put(random(1, stack.rows), dtype()),
                               .output = poisoned(pairs, shape.outputs, dtype())};
    kernels_->expert_linear(stack, whole);

    const RankParts parts{poisoned(kRanks * pairs, shape.outputs, DType::f32), pairs, ceil_div(stack.rows, kRanks)};
    for (int64_t first = 0; first < stack.rows; first += parts.run) {
      kernels_->expert_linear(stack.slice_rows(first, std::min(parts.run, stack.rows - first)),
                              {.choices = choices_,
                               .rows = {.each = shape.outputs, .first = first},
                               .input = whole.input,
                               .output = parts.values.slice_rows(first / parts.run * pairs, pairs)});
    }
    const Tensor joined = poisoned(pairs, shape.outputs, dtype());
    kernels_->experts().join({parts, choices_.experts, whole.bias, joined});
    EXPECT_TRUE(get(joined).values == get(whole.output).values) << shape.tokens << " tokens";
  }
}

TEST_P(ExpertsTest, ChoosesTheEarlierOfEqualExpertsAndValidOnesForNaN) {
  constexpr int kCount = 70;
  Matrix logits(2, kCount, -1);
  logits(0, 69) = logits(0, 33) = 2;
  for (int expert = 0; expert < kCount; ++expert) logits(1, expert) = NAN;
  choose({kCount, 3, 2});
  kernels_->experts().route({put(logits, DType::f32), choices_, poisoned(2, 3, DType::f32)});
  EXPECT_EQ(device_->read<int32_t>(choices_.experts), (std::vector{33, 69, 0, 0, 1, 2}));
}

INSTANTIATE_TEST_SUITE_P(On, ExpertsTest, KernelTest::all_settings(), KernelTest::name_of_setting);

}  // namespace
}  // namespace partita
