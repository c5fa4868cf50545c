#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "core/device.h"
#include "kernels/kernels.h"
#include "kernels/training_kernels.h"

namespace partita {

// Host values, in the precision of the expected results.
struct Matrix {
  Matrix(int64_t row_count, int64_t col_count, double value = 0)
      : rows(row_count), cols(col_count), values(rows * cols, value) {}

  double& operator()(int64_t row, int64_t col) { return values[row * cols + col]; }
  double operator()(int64_t row, int64_t col) const { return values[row * cols + col]; }

  int64_t rows;
  int64_t cols;
  std::vector<double> values;
};

// One test body for each back end and type. Each tensor has an allocation of its own, so that a sanitizer sees a
// stray access.
class KernelTest : public testing::TestWithParam<std::tuple<std::string, DType>> {
 public:
  static auto all_settings() {
    return testing::Combine(testing::Values("cpu", "cuda"), testing::Values(DType::f32, DType::bf16, DType::f16));
  }
  static std::string name_of_setting(const testing::TestParamInfo<ParamType>& test) {
    return std::get<std::string>(test.param) + "_" + std::string(name_of(std::get<DType>(test.param)));
  }

 protected:
  void SetUp() override;

  static DType dtype() { return std::get<DType>(GetParam()); }
  static bool is_on_gpu() { return std::get<std::string>(GetParam()) == "cuda"; }
  // Normal values that bf16 and fp16 both hold exactly.
  Matrix random(int64_t rows, int64_t cols, double deviation = 1);

  // `gap` columns of NaN follow each row, and `offset` values precede the first.
  Tensor put(const Matrix& matrix, DType type, int64_t gap = 0, int64_t offset = 0);
  Tensor put(const std::vector<int32_t>& values, int64_t cols = 1);
  Tensor poisoned(int64_t rows, int64_t cols, DType type, int64_t gap = 0);
  // With a key of its own for each row.
  Dropout dropout_for(int64_t rows, float rate);
  // Also checks that the gaps are untouched.
  Matrix get(const Tensor& tensor);

  // Each value, against the root mean square of its row, to what `precision` allows.
  void expect_close(const Tensor& actual, const Matrix& expected, DType precision);

  std::unique_ptr<Device> device_;
  std::unique_ptr<Kernels> kernels_;
  std::unique_ptr<TrainingKernels> training_;

 private:
  std::vector<Buffer> buffers_;
  std::mt19937 generator_{7};
};

}  // namespace partita
