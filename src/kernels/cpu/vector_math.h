#pragma once

#include <cstdint>

#include "core/tensor.h"
#include "core/weight_ops.h"

// Single-threaded loops, compiled for several instruction sets and chosen at run time.
namespace partita::cpu {

// output[i, j] = dot(row i of `input`, row j of `weight`). `input` and `output` are fp32.
// An output's value does not depend on the other rows of either matrix.
void dot_rows(const Tensor& input, const Tensor& weight, const Tensor& output);

// output += sum over i of factors[i] * row i of `matrix`.
void combine_rows(const float* factors, const Tensor& matrix, float* output);

// NaNs may be passed over.
float maximum(const float* values, int64_t count);

// Replaces each value by exp(value - shift), and returns their sum.
float exponentiate(float* values, int64_t count, float shift);

float sum_of(const float* values, int64_t count);

// `slopes`, unless null, gets the activation's derivative at each value.
void activate(float* values, int64_t count, Activation activation, float* slopes = nullptr);

}  // namespace partita::cpu
