#pragma once

#include "core/weight_ops.h"
#include "kernels/cuda/queue.h"
#include "kernels/ops.h"
#include "kernels/search/search_op.h"

// The host side of each .cu file. A `try_` function returns false, having done nothing, for a shape it does not serve.
namespace partita::cuda {

// Where the blocks that share a row and head of a decode step's attention leave their parts.
struct StepParts {
  static constexpr int kMostOfAHead = 8;

  static int64_t blocks(const Gpu& gpu) { return gpu.multiprocessors; }
  static int64_t bytes(const Gpu& gpu) {
    return blocks(gpu) * static_cast<int64_t>(Heads::kLargestSize * sizeof(float4) + sizeof(unsigned));
  }

  // `zeros` has `bytes(gpu)`.
  StepParts(const Gpu& gpu, void* zeros)
      : values(static_cast<float4*>(zeros)),
        arrivals(reinterpret_cast<unsigned*>(values + blocks(gpu) * Heads::kLargestSize)) {}

  float4* values;      // for each block and column
  unsigned* arrivals;  // for each row and head
};

void embed(Queue& queue, const Tensor& table, const EmbedOp& op);
void join(Queue& queue, const JoinOp& op);
void pick(Queue& queue, const PickOp& op);
void normalize(Queue& queue, const NormOp& op);
void rotate(Queue& queue, const RotaryOp& op);
void copy(Queue& queue, const Tensor& source, const Tensor& target);
void widen_bias(Queue& queue, const Tensor& bias, float* wide);
void activate(Queue& queue, const Tensor& gate_up, Activation activation, bool gated, const Tensor& output);
bool try_few_rows_linear(Queue& queue, const Tensor& weight, const LinearOp& op);

bool try_attend_on_tensor_cores(Queue& queue, const AttentionOp& op);
void attend(Queue& queue, const AttentionOp& op);
void attend_backward(Queue& queue, const AttentionBackwardOp& op);
void attend_decode(Queue& queue, const DecodeAttentionOp& op, const StepParts& room);

void fold_logits(Queue& queue, const FoldLogitsOp& op);
void step_search(Queue& queue, const SearchOp& op);

}  // namespace partita::cuda
