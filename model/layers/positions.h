#pragma once

#include <cstdint>

#include "core/arena.h"
#include "model/spec.h"

namespace partita {

// What a stack's positions need on the device, for sequences of up to `longest` tokens: the buckets of a PositionBias,
// its ALiBi biases, or sinusoids and then a row of zeros. It is empty for the other kinds.
Tensor take_position_table(Arena& arena, const StackSpec& stack, int64_t longest, int64_t hidden);
void fill_position_table(Device& device, const StackSpec& stack, const Tensor& table);

}  // namespace partita
