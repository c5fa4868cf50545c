#pragma once

#include <cstdint>
#include <span>

#include "core/tensor.h"

// Single-threaded products that read both factors where they lie, compiled for several instruction sets and chosen at
// run time. The first factor and the output are fp32. An output's value does not depend on the other rows of the
// first factor.
namespace partita::cpu {

// The fp32 values in a vector register.
int64_t vector_lanes();

// output[i, j] = dot(row i of `input`, row j of `weight`). Up to half a vector of rows take one pass over the weight.
void dot_rows(const Tensor& input, const Tensor& weight, const Tensor& output);

// Row i of `output` (+)= the sum over k of factors[i, k] * row k of `matrix`.
void combine_rows(const Tensor& factors, const Tensor& matrix, const Tensor& output, bool accumulate);

// Rows of a matrix, in any order.
struct ListedRows {
  Tensor matrix;
  std::span<const int32_t> rows;
};

// The two products above for one row, and with the same rounding. The second accumulates.
void dot_listed_rows(const float* input, const ListedRows& weight, float* output);
void combine_listed_rows(const float* factors, const ListedRows& values, float* output);

// Both are fp32.
void transpose(const Tensor& source, const Tensor& target);

}  // namespace partita::cpu
