#pragma once

#include "core/weight_ops.h"
#include "kernels/cuda/queue.h"
#include "kernels/ops.h"
#include "kernels/search/search_op.h"

// The host side of each .cu file. A `try_` function returns false, having done nothing, for a shape it does not serve.
namespace partita::cuda {

// Whether the code loaded for this GPU can wait for its predecessor by itself.
bool kernels_can_overlap();

void embed(Queue& queue, const Tensor& table, const EmbedOp& op);
void join(Queue& queue, const JoinOp& op);
void pick(Queue& queue, const PickOp& op);
void normalize(Queue& queue, const NormOp& op);
void rotate(Queue& queue, const RotaryOp& op);
void copy(Queue& queue, const Tensor& source, const Tensor& target);
// To each row of an fp32 `output`.
void add_bias(Queue& queue, const Tensor& bias, const Tensor& output);
void activate(Queue& queue, const Tensor& product, Activation activation, bool gated, const Tensor& output);
bool try_few_rows_linear(Queue& queue, const Tensor& weight, const LinearOp& op);

bool try_attend_on_tensor_cores(Queue& queue, const AttentionOp& op);
void attend(Queue& queue, const AttentionOp& op);
void attend_backward(Queue& queue, const AttentionBackwardOp& op);
void attend_step(Queue& queue, const StepAttentionOp& op);

void fold_logits(Queue& queue, const FoldLogitsOp& op);
void step_search(Queue& queue, const SearchOp& op);

}  // namespace partita::cuda
