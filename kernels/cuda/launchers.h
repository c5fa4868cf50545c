#pragma once

#include <span>

#include "core/weight_ops.h"
#include "kernels/cuda/linear_tiling.h"
#include "kernels/cuda/queue.h"
#include "kernels/ops.h"
#include "kernels/search/search_op.h"

// The host side of each .cu file. A `try_` function returns false, having done nothing, for a shape it does not serve.
namespace partita::cuda {

void embed(Queue& queue, const Tensor& table, const EmbedOp& op);
void join(Queue& queue, const JoinOp& op);
void pick(Queue& queue, const PickOp& op);
void normalize(Queue& queue, const NormOp& op);
void rotate(Queue& queue, const RotaryOp& op);
void copy(Queue& queue, const Tensor& source, const Tensor& target);
void gather(Queue& queue, const GatherOp& op);
void store(Queue& queue, const StoreOp& op);
void copy_words(Queue& queue, std::span<const WordCopy> copies);
void activate(Queue& queue, const ActivateOp& op);
void dropout(Queue& queue, const DropoutOp& op);

constexpr int kFewRows = 8;

// All give the same bits: each output is summed in order of depth, in 16 bits by steps of 16 terms on tensor cores, and
// in runs (see epilogue.cuh). Only the first applies a norm. Only the next three add low-rank terms or train, and the
// last two apply no activation. `linear_with_rotary` alone takes an operation with rotary positions.
bool try_few_rows_linear(Queue& queue, const Tensor& weight, const LinearOp& op);
bool try_linear_with_activation(Queue& queue, const Tensor& weight, const LinearOp& op);
bool fits_linear_with_rotary(const Gpu& gpu, const Tensor& weight, const LinearOp& op);
void linear_with_rotary(Queue& queue, const Tensor& weight, const LinearOp& op);
bool fits_hopper_linear(const Gpu& gpu, const Tensor& weight, const LinearOp& op);
void hopper_linear(Queue& queue, const Tensor& weight, const LinearOp& op, const LinearTiling& tiling);
bool try_few_rows_fp32_linear(Queue& queue, const Tensor& weight, const LinearOp& op);
void tiled_linear(Queue& queue, const Tensor& weight, const LinearOp& op);

// An operation's low-rank terms as two factors in its scratch, which are empty if it has none.
struct StackedLowRank {
  Tensor inputs;   // T [rows, depth]
  Tensor weights;  // T [n, depth]
};
bool can_stack_low_rank(const Tensor& weight, const LinearOp& op);
StackedLowRank stack_low_rank(Queue& queue, const Tensor& weight, const LinearOp& op);

int64_t attention_blocks(const Gpu& gpu, const Heads& heads);
// `counter` is a word of the device's memory that is 0 before and after.
bool try_attend_on_hopper(Queue& queue, const AttentionOp& op, unsigned* counter);
bool try_attend_on_tensor_cores(Queue& queue, const AttentionOp& op);
bool try_attend_on_tensor_cores(Queue& queue, const CachedAttentionOp& op);
bool try_turn_and_attend(Queue& queue, const RotaryOp& turn, const CachedAttentionOp& op);
void attend(Queue& queue, const AttentionOp& op);
void attend(Queue& queue, const CachedAttentionOp& op);
// For the two above that read the cache, which check the operation. `unit` is that of their SoftmaxState.
bool try_attend_in_clusters(Queue& queue, const CachedAttentionOp& op, const RotaryOp* turn = nullptr);
bool try_attend_by_warps(Queue& queue, const CachedAttentionOp& op);
bool try_attend_decoded_in_fp32(Queue& queue, const CachedAttentionOp& op);
void merge_partials(Queue& queue, const CachedAttentionOp& op, float unit);
void attend_backward(Queue& queue, const AttentionBackwardOp& op);

void cap(Queue& queue, const Tensor& logits, float limit);
void fold_logits(Queue& queue, const Tensor& logits, const LogitFold& fold);
bool try_lm_head(Queue& queue, const Tensor& weight, const LmHeadOp& op);
void step_search(Queue& queue, const SearchOp& op);

}  // namespace partita::cuda
