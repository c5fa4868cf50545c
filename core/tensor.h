#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace partita {

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// Calls `body(first, count)` for each of the fewest even parts of `total` that have at most `most`. There is always
// one.
template <typename Body>
void for_each_part(int64_t total, int64_t most, Body body) {
  const int64_t size = total > most ? ceil_div(total, ceil_div(total, most > 0 ? most : 1)) : total;
  int64_t first = 0;
  do {
    body(first, total - first < size ? total - first : size);
  } while ((first += size) < total);
}

// A row-major matrix in device memory. It owns nothing.
struct Tensor {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // elements from one row to the next

  static Tensor dense(void* data, DType dtype, int64_t rows, int64_t cols) {
    return {static_cast<std::byte*>(data), dtype, rows, cols, cols};
  }

  Tensor slice_rows(int64_t first, int64_t count) const { return {at(first * stride), dtype, count, cols, stride}; }
  Tensor slice_cols(int64_t first, int64_t count) const { return {at(first), dtype, rows, count, stride}; }
  // A dense matrix of another shape over the start of this one's memory.
  Tensor reshaped(int64_t new_rows, int64_t new_cols) const { return dense(data, dtype, new_rows, new_cols); }

  bool empty() const { return rows == 0 || cols == 0; }
  int64_t bytes() const { return rows * cols * size_of(dtype); }

  template <typename T>
  T* row(int64_t index = 0) const {
    return reinterpret_cast<T*>(at(index * stride));
  }

 private:
  std::byte* at(int64_t element) const { return data == nullptr ? nullptr : data + element * size_of(dtype); }
};

}  // namespace partita
