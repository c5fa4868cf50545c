#pragma once

#include <vector>

#include "core/tensor.h"

namespace partita::cpu {

// fp32 working memory that grows to its largest use and then stays.
class Scratch {
 public:
  Tensor matrix(int64_t rows, int64_t cols) {
    const int64_t lines = ceil_div(rows * cols, Line::kValues);
    if (std::ssize(lines_) < lines) lines_.resize(lines);
    return Tensor::dense(lines_.data(), DType::f32, rows, cols);
  }

  // `source` itself if it is fp32, otherwise a copy that is.
  Tensor widened(const Tensor& source) {
    return source.dtype == DType::f32 ? source : copy(source, matrix(source.rows, source.cols));
  }

  Tensor copy_of_row(const Tensor& source, int64_t row) {
    return copy(source.slice_rows(row, 1), matrix(1, source.cols));
  }

  static Tensor copy(const Tensor& source, const Tensor& target) {
    for (int64_t i = 0; i < source.rows; ++i) {
      convert(source.row<void>(i), source.dtype, target.row<void>(i), target.dtype, source.cols);
    }
    return target;
  }

 private:
  // A vector that straddles two cache lines takes two loads.
  struct alignas(64) Line {
    static constexpr int64_t kValues = 16;
    float values[kValues];
  };

  std::vector<Line> lines_;
};

}  // namespace partita::cpu
