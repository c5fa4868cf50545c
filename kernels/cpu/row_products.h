#pragma once

#include <cstdint>
#include <span>

#include "core/tensor.h"

// Single-threaded products that read both factors where they lie, compiled for several instruction sets and chosen at
// run time. The first factor and the output are fp32. All of them add an output's terms one at a time and in
// order, so they give the same bits for the same terms, whatever the shapes.
namespace partita::cpu {

// The fp32 values in a vector register.
int64_t vector_lanes();

// A long sum restarts after so many terms, which keeps its error small. The runs' sums are then added in order.
constexpr int64_t kRunTerms = 512;

// output[i, j] = dot(row i of `input`, row j of `weight`), in runs. Up to 8 rows take one pass over the weight.
void dot_rows(const Tensor& input, const Tensor& weight, const Tensor& output);

// Row i of `output` (+)= the sum over k of factors[i, k] * row k of `matrix`.
void combine_rows(const Tensor& factors, const Tensor& matrix, const Tensor& output, bool accumulate);

// Rows of a matrix, in any order.
struct ListedRows {
  Tensor matrix;
  std::span<const int32_t> rows;
};

// The two products above, the second for one row.
void dot_listed_rows(const Tensor& input, const ListedRows& weight, const Tensor& output);
void combine_listed_rows(const float* factors, const ListedRows& values, float* output);

// Both are fp32.
void transpose(const Tensor& source, const Tensor& target);

}  // namespace partita::cpu
