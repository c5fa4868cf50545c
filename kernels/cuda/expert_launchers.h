#pragma once

#include <memory>

#include "kernels/cuda/queue.h"
#include "kernels/expert_kernels.h"

// The host side of the experts' kernels.
namespace partita::cuda {

// The queue must outlive the result.
std::unique_ptr<ExpertKernels> make_expert_kernels(Queue& queue);

void route(Queue& queue, const RouteOp& op);
void sort_choices(Queue& queue, const ExpertChoices& choices);
void count_loads(Queue& queue, const ExpertLoadsOp& op);
void route_backward(Queue& queue, const RouteBackwardOp& op);

void mix(Queue& queue, const MixOp& op);
void mix_backward(Queue& queue, const MixBackwardOp& op);
void join(Queue& queue, const ExpertJoinOp& op);
void clamped_swiglu(Queue& queue, const ClampedSwigluOp& op);
void sum_rows(Queue& queue, const ExpertChoices& choices, const Tensor& input, const Tensor& sums);

// Whether the grouped products multiply by this stack on tensor cores. If they do, the kernel for few pairs gives the
// same bits. That one needs no sorted choices, and returns false for a shape that it does not serve.
bool groups_on_tensor_cores(const Gpu& gpu, const Tensor& stack);
bool try_few_pairs_linear(Queue& queue, const Tensor& stack, const ExpertLinearOp& op);
void grouped_linear(Queue& queue, const Tensor& stack, const ExpertLinearOp& op);
void grouped_gradient(Queue& queue, const ExpertGradientOp& op);

}  // namespace partita::cuda
