#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "core/master_weight.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/reference.h"

namespace partita {
namespace {

constexpr double kRate = 1e-3, kBeta1 = 0.9, kBeta2 = 0.999, kEpsilon = 1e-4, kDecay = 0.3;

// The algorithms in the documentation of torch.optim.Adam and AdamW.
struct AdamState {
  void step(const Matrix& gradients, int count, bool decoupled) {
    for (size_t i = 0; i < weights.values.size(); ++i) {
      double& weight = weights.values[i];
      const double gradient = gradients.values[i] + (decoupled ? 0 : kDecay * weight);
      if (decoupled) weight -= kRate * kDecay * weight;
      const double mean = first.values[i] = kBeta1 * first.values[i] + (1 - kBeta1) * gradient;
      const double square = second.values[i] = kBeta2 * second.values[i] + (1 - kBeta2) * gradient * gradient;
      weight -=
          kRate * mean / (1 - std::pow(kBeta1, count)) / (std::sqrt(square / (1 - std::pow(kBeta2, count))) + kEpsilon);
    }
  }

  Matrix weights;
  Matrix first{weights.rows, weights.cols};
  Matrix second = first;
};

std::vector<float> masters_of(const AdamOp& op, Device& device) {
  if (op.weights.dtype != DType::bf16)
    return device.read<float>(op.weights.dtype == DType::f32 ? op.weights : op.master_parts);
  const auto uppers = device.read<uint16_t>(op.weights);
  const auto differences = device.read<int16_t>(op.master_parts);
  std::vector<float> masters(uppers.size());
  for (size_t i = 0; i < masters.size(); ++i) masters[i] = master_of(uppers[i], differences[i]);
  return masters;
}

}  // namespace

// A step is smaller than the last place of most 16-bit weights, so only a master can follow it.
TEST_P(KernelTest, StepsAdamOnTheMasters) {
  for (const auto& [cols, offset] : {std::pair{1, 0}, {1367, 0}, {1368, 1}}) {
    for (const bool decoupled : {true, false}) {
      SCOPED_TRACE(fmt::format("{} columns, decoupled {}", cols, decoupled));
      AdamState expected{random(3, cols)};
      const Matrix zeros(3, cols);
      AdamOp op{.weights = put(expected.weights, dtype(), 0, offset),
                .first_moment = put(zeros, DType::f32, 0, offset),
                .second_moment = put(zeros, DType::f32),
                .gradient_scale = 0.5F,
                .rate = kRate,
                .beta1 = kBeta1,
                .beta2 = kBeta2,
                .beta1_complement = 1 - kBeta1,
                .beta2_complement = 1 - kBeta2,
                .epsilon = kEpsilon,
                .weight_decay = kDecay,
                .decoupled = decoupled};
      if (dtype() == DType::bf16) op.master_parts = put(zeros, DType::bf16, 0, offset);
      if (dtype() == DType::f16) op.master_parts = put(expected.weights, DType::f32, 0, offset);
      for (int step = 1; step <= 5; ++step) {
        const Matrix gradient = random(3, cols, 0.01);
        op.gradient = put(gradient + gradient, DType::f32);
        op.first_correction = 1 - std::pow(kBeta1, step);
        op.second_correction = 1 - std::pow(kBeta2, step);
        training_->adam(op);
        expected.step(gradient, step, decoupled);
      }

      expect_close(op.first_moment, expected.first, DType::f32);
      expect_close(op.second_moment, expected.second, DType::f32);
      const std::vector<float> masters = masters_of(op, *device_);
      const Matrix weights = get(op.weights);
      const double rounding = dtype() == DType::f32 ? 0 : dtype() == DType::bf16 ? 0x1p-8 : 0x1p-11;
      for (size_t i = 0; i < masters.size(); ++i) {
        ASSERT_NEAR(masters[i], expected.weights.values[i], 1e-6 * (0.1 + std::abs(masters[i]))) << i;
        ASSERT_NEAR(weights.values[i], masters[i], rounding * (0x1p-14 + std::abs(masters[i]))) << i;
      }
    }
  }
}

// Products read their weights before they wait for the previous kernel.
TEST_P(KernelTest, MultipliesByTheWeightsThatAdamWrote) {
  constexpr int64_t kRows = 16, kCols = 2048;
  const Matrix zeros(kRows, kCols);
  const AdamOp op{.weights = put(zeros, dtype()),
                  .master_parts = put(zeros, DType::f32),
                  .gradient = put(Matrix(kRows, kCols, -1), DType::f32),
                  .first_moment = put(zeros, DType::f32),
                  .second_moment = put(zeros, DType::f32),
                  .rate = 1,
                  .beta1_complement = 1,
                  .beta2_complement = 1};
  const Tensor ones = put(Matrix(1, kCols, 1), dtype());
  const Tensor total = put(Matrix(1, kRows), DType::f32);
  for (int step = 0; step < 20; ++step) {
    training_->adam(op);
    kernels_->linear(op.weights, {.input = ones, .output = total, .accumulate = true});
  }
  EXPECT_EQ(get(total).values, Matrix(1, kRows, kCols * 20 * 21 / 2.0).values);
}

// A GPU overlaps the steps of different parameters.
TEST_P(KernelTest, KeepsTheOrderOfOneParametersSteps) {
  std::vector<AdamOp> ops;
  for (const int64_t rows : {700, 1, 30}) {
    const Matrix zeros(rows, 512);
    ops.push_back({.weights = put(zeros, dtype()),
                   .master_parts = put(zeros, DType::f32),
                   .gradient = put(Matrix(rows, zeros.cols, -1), DType::f32),
                   .first_moment = put(zeros, DType::f32),
                   .second_moment = put(zeros, DType::f32),
                   .rate = 1,
                   .beta1_complement = 1,
                   .beta2_complement = 1});
  }
  for (int round = 0; round < 10; ++round) {
    for (const int index : {0, 1, 2, 0, 0, 2, 1}) training_->adam(ops[index]);
  }
  for (const auto& [index, steps] : {std::pair{0, 30}, {1, 20}, {2, 20}}) {
    const Tensor& weights = ops[index].weights;
    EXPECT_TRUE(get(weights).values == Matrix(weights.rows, weights.cols, steps).values) << index;
  }
}

TEST_P(KernelTest, AddsSquaresAndPassesOnWhatIsNotFinite) {
  const auto total_of = [&](const Matrix& values, int64_t offset) {
    const Tensor sums = put(Matrix(1, TrainingKernels::kPartialSums, 1), DType::f32);
    training_->add_squares(put(values, DType::f32, 0, offset), 0x1p-70F, sums);
    const Matrix partial = get(sums);
    return std::accumulate(partial.values.begin(), partial.values.end(), -double{TrainingKernels::kPartialSums});
  };
  // The last size needs several rounds of each partial sum, and the gradient is fp32 for every type.
  for (const auto& [cols, offset] : {std::pair{1, 0}, {4099, 1}, {dtype() == DType::f32 ? 1400001 : 4099, 0}}) {
    Matrix values = random(3, cols);
    const double expected = std::inner_product(values.values.begin(), values.values.end(), values.values.begin(), 0.0);
    for (double& value : values.values) value *= 0x1p70;  // the squares overflow unless they are scaled
    EXPECT_NEAR(total_of(values, offset), expected, 1e-6 * (1 + expected));
  }
  Matrix values = random(3, 4099);
  values.values.back() = -std::numeric_limits<double>::infinity();
  EXPECT_TRUE(std::isinf(total_of(values, 0)));
  values.values.back() = std::numeric_limits<double>::quiet_NaN();
  EXPECT_TRUE(std::isnan(total_of(values, 0)));
}

}  // namespace partita
