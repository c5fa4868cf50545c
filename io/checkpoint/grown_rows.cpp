#include "io/checkpoint/grown_rows.h"

#include <algorithm>
#include <vector>

namespace partita {
namespace {

std::vector<float> mean_row(int64_t rows, int64_t cols, const ReadRows& read) {
  constexpr int64_t kRowsAtOnce = 256;
  std::vector<double> sums(cols);
  std::vector<float> run(cols * kRowsAtOnce);
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows - first);
    read(first, Tensor::dense(run.data(), DType::f32, count, cols));
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t col = 0; col < cols; ++col) sums[col] += run[row * cols + col];
    }
  }
  for (double& sum : sums) sum *= 1 / static_cast<double>(rows);
  return {sums.begin(), sums.end()};
}

}  // namespace

void read_grown_rows(int64_t stored_rows, int64_t first_row, const Tensor& host, const ReadRows& read) {
  const int64_t stored = std::clamp<int64_t>(stored_rows - first_row, 0, host.rows);
  if (stored > 0) read(first_row, host.slice_rows(0, stored));
  if (stored == host.rows) return;
  const std::vector<float> mean = mean_row(stored_rows, host.cols, read);
  for (int64_t row = stored; row < host.rows; ++row) {
    convert(mean.data(), DType::f32, host.row<void>(row), host.dtype, host.cols);
  }
}

}  // namespace partita
