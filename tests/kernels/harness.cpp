#include "tests/kernels/harness.h"

#include <hwy/targets.h>

#include <cmath>
#include <cstdlib>
#include <limits>

#include "core/host_device.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/training_kernels.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/training_kernels.h"

namespace partita {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

void KernelTest::SetUp() {
  if (std::get<std::string>(GetParam()) == "cpu") {
    // Highway follows oneDNN's switch, so that a run tests what a CPU without AVX-512 runs.
    if (std::getenv("ONEDNN_MAX_CPU_ISA") != nullptr) hwy::DisableTargets(HWY_AVX3);
    device_ = std::make_unique<HostDevice>();
    kernels_ = make_cpu_kernels();
    training_ = make_cpu_training_kernels();
    return;
  }
  if (const GpuCount gpus = count_gpus(); gpus.usable == 0) GTEST_SKIP() << gpus.why_none;
  CudaBackend cuda = make_cuda_backend(0);
  device_ = std::move(cuda.device);
  kernels_ = std::move(cuda.kernels);
  training_ = make_cuda_training_kernels(*device_);
  if (dtype() == DType::bf16 && !device_->computes_in_bf16()) GTEST_SKIP() << "this GPU has no bf16";
}

Matrix KernelTest::random(int64_t rows, int64_t cols, double deviation) {
  std::normal_distribution<float> normal(0, static_cast<float>(deviation));
  Matrix matrix(rows, cols);
  for (double& value : matrix.values) {
    value = from_bf16(to_bf16(normal(generator_)));
    if (std::abs(value) < 0x1p-14) value = 0;
  }
  return matrix;
}

Tensor KernelTest::put(const Matrix& matrix, DType type, int64_t gap, int64_t offset) {
  const int64_t stride = matrix.cols + gap;
  std::vector<float> wide(matrix.rows * stride, kNan);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t col = 0; col < matrix.cols; ++col) wide[row * stride + col] = static_cast<float>(matrix(row, col));
  }
  std::vector<std::byte> bytes(wide.size() * size_of(type));
  convert(wide.data(), DType::f32, bytes.data(), type, std::ssize(wide));
  const int64_t skipped = offset * size_of(type);
  std::byte* start = buffers_.emplace_back(device_->allocate(skipped + std::ssize(bytes))).get() + skipped;
  const Tensor whole = Tensor::dense(start, type, matrix.rows, stride);
  device_->write(whole, bytes);
  return whole.slice_cols(0, matrix.cols);
}

Tensor KernelTest::put(const std::vector<int32_t>& values, int64_t cols) {
  const Tensor tensor = Tensor::dense(buffers_.emplace_back(device_->allocate(std::ssize(values) * 4)).get(),
                                      DType::i32, std::ssize(values) / cols, cols);
  device_->write(tensor, values);
  return tensor;
}

Tensor KernelTest::poisoned(int64_t rows, int64_t cols, DType type, int64_t gap) {
  return put(Matrix(rows, cols, kNan), type, gap);
}

Dropout KernelTest::dropout_for(int64_t rows, float rate) {
  std::vector<int32_t> keys(rows);
  for (int32_t& key : keys) key = static_cast<int32_t>(generator_());
  return {.rate = rate, .site = 5, .keys = put(keys)};
}

Matrix KernelTest::get(const Tensor& tensor) {
  const auto bytes = device_->read<std::byte>(tensor.reshaped(tensor.rows, tensor.stride));
  std::vector<float> wide(tensor.rows * tensor.stride);
  convert(bytes.data(), tensor.dtype, wide.data(), DType::f32, std::ssize(wide));
  Matrix matrix(tensor.rows, tensor.cols);
  int64_t strays = 0;
  for (int64_t i = 0; i < std::ssize(wide); ++i) {
    if (i % tensor.stride < tensor.cols) {
      matrix(i / tensor.stride, i % tensor.stride) = wide[i];
    } else if (!std::isnan(wide[i])) {
      ++strays;
    }
  }
  EXPECT_EQ(strays, 0) << "values were written between rows";
  return matrix;
}

void KernelTest::expect_close(const Tensor& actual, const Matrix& expected, DType precision) {
  // bf16 rounds by up to 2^-9 and fp16 by 2^-12, and an operation rounds up to three times.
  const double tolerance = precision == DType::f32 ? 2e-5 : precision == DType::f16 ? 2.5e-3 : 2e-2;
  const Matrix values = get(actual);
  ASSERT_EQ(values.rows, expected.rows);
  ASSERT_EQ(values.cols, expected.cols);
  for (int64_t row = 0; row < values.rows; ++row) {
    double squares = 0;
    for (int64_t col = 0; col < values.cols; ++col) squares += expected(row, col) * expected(row, col);
    const double typical = std::sqrt(squares / static_cast<double>(values.cols));
    for (int64_t col = 0; col < values.cols; ++col) {
      ASSERT_NEAR(values(row, col), expected(row, col), tolerance * (typical + std::abs(expected(row, col))))
          << "at row " << row << ", column " << col;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, KernelTest, KernelTest::all_settings(), KernelTest::name_of_setting);

}  // namespace partita
