#pragma once

#include <cstdint>

#include "core/dropout.h"
#include "core/weight_ops.h"

// Single-threaded loops over fp32 values, compiled for several instruction sets and chosen at run time.
namespace partita::cpu {

void add(const float* source, float* target, int64_t count);
void multiply_by(const float* factors, float* values, int64_t count);
// Replaces each value by gain * value + offset.
void rescale(float* values, int64_t count, float gain, float offset = 0);

float dot(const float* left, const float* right, int64_t count);
float sum_of(const float* values, int64_t count);
// NaNs may be passed over.
float maximum(const float* values, int64_t count);

// Replaces each value by exp(value - shift), and returns their sum.
float exponentiate(float* values, int64_t count, float shift);

// Replaces each value x by limit * tanh(x / limit).
void cap(float* values, int64_t count, float limit);

// `slopes`, unless null, gets the activation's derivative at each value.
void activate(float* values, int64_t count, Activation activation, float* slopes = nullptr);

// Multiplies values[i] by the mask's factor for column first + i.
void apply_mask(const DropoutRow& mask, int64_t first, float* values, int64_t count);

}  // namespace partita::cpu
