#pragma once

#include <cstdint>

#include "core/arena.h"
#include "model/spec.h"

namespace partita {

// What a stack's positions need on the device, for sequences of up to `longest` tokens: the buckets of a PositionBias,
// its ALiBi biases, or a RotaryOp's frequencies. It is empty for learned positions, which are weights.
Tensor take_position_table(Arena& arena, const StackSpec& stack, int64_t longest);
void fill_position_table(Device& device, const StackSpec& stack, const Tensor& table);

}  // namespace partita
