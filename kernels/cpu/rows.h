#pragma once

#include <algorithm>
#include <initializer_list>

#include "core/dropout.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

// Loops over a matrix's rows, and over one fp32 row.
namespace partita::cpu {

// Below this many rows, waking the team costs more than the loop.
constexpr int64_t kParallelRows = 16;

inline void drop_row(const Dropout& dropout, int64_t row, float* values, int64_t count) {
  if (dropout.exists()) apply_mask({dropout, *dropout.keys.row<int32_t>(row)}, 0, values, count);
}

// Writes the fp32 `values` to a row of `target`, or adds them to it.
inline void store_row(const Tensor& values, const Tensor& target, int64_t row, bool accumulate = false) {
  const Tensor place = target.slice_rows(row, 1);
  if (!accumulate) return void(Scratch::copy(values, place));
  static thread_local Scratch scratch;
  const Tensor sums = scratch.widened(place);
  add(values.row<float>(), sums.row<float>(), sums.cols);
  if (sums.data != place.data) Scratch::copy(sums, place);
}

// Calls `body(row, values)` with an fp32 copy of each row of `source`.
void for_each_row(const Tensor& source, auto body) {
#pragma omp parallel for if (source.rows >= kParallelRows)
  for (int64_t row = 0; row < source.rows; ++row) {
    static thread_local Scratch scratch;
    body(row, scratch.copy_of_row(source, row));
  }
}

// Calls `body(row, values, sums)` in the same way. It adds to the rows of `sums`, one for each of `totals`, which are
// `width` wide or empty. Rows are summed in runs that do not depend on the number of threads.
void sum_over_rows(const Tensor& source, int64_t width, std::initializer_list<Tensor> totals, auto body) {
  constexpr int64_t kMostRuns = 64;
  const int64_t length = std::max(kParallelRows, ceil_div(source.rows, kMostRuns));
  const int64_t runs = ceil_div(source.rows, length);
  const int64_t count = std::ssize(totals);
  static thread_local Scratch partial_scratch;
  const Tensor partial = partial_scratch.matrix(runs * count, width);
#pragma omp parallel for if (runs > 1)
  for (int64_t run = 0; run < runs; ++run) {
    static thread_local Scratch scratch;
    const Tensor sums = partial.slice_rows(run * count, count);
    std::fill_n(sums.row<float>(), count * width, 0.0F);
    for (int64_t row = run * length; row < std::min(source.rows, (run + 1) * length); ++row) {
      body(row, scratch.copy_of_row(source, row), sums);
    }
  }
  for (int64_t row = 0; row < partial.rows; ++row) {
    const Tensor& total = totals.begin()[row % count];
    if (!total.empty()) add(partial.row<float>(row), total.row<float>(), width);
  }
}

}  // namespace partita::cpu
