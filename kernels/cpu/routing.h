#pragma once

#include <span>

#include "kernels/expert_ops.h"

// Choosing experts and mixing their results, forward and backward.
namespace partita::cpu {

void route(const RouteOp& op);
void sort_choices(const ExpertChoices& choices);
// Once they are sorted.
std::span<const int32_t> pairs_of(const ExpertChoices& choices, int expert);
void mix(const MixOp& op);

void count_loads(const ExpertLoadsOp& op);
void mix_backward(const MixBackwardOp& op);
void route_backward(const RouteBackwardOp& op);

}  // namespace partita::cpu
