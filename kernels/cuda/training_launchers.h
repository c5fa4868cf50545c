#pragma once

#include "kernels/cuda/launchers.h"
#include "kernels/training_ops.h"

// The host side of the training kernels.
namespace partita::cuda {

// Where each block leaves its sums over some rows, for `sum_rows` to join in a fixed order.
struct BlockSums {
  static constexpr int64_t kValuesPerMultiprocessor = 16384;

  int64_t multiprocessors = 0;
  float* values = nullptr;

  int64_t most_rows(int64_t width) const { return multiprocessors * kValuesPerMultiprocessor / width; }
  Tensor matrix(int64_t rows, int64_t width) const { return Tensor::dense(values, DType::f32, rows, width); }
};

void activate_backward(Queue& queue, const ActivateOp& op);

// These return false, having done nothing, for a shape that they do not serve.
bool try_matmul_with_activation(Queue& queue, const MatmulOp& op);
bool try_matmul_with_squares(Queue& queue, const MatmulOp& op);
bool try_low_rank_products(Queue& queue, const LowRankProductsOp& op);
bool try_spread(Queue& queue, const SpreadOp& op);

// Both add the rows of `input` to `sums`. The first takes one pass, and does nothing if `sums` is empty.
void sum_few_rows(Queue& queue, const Tensor& input, const Tensor& sums);
void sum_rows(Queue& queue, const Tensor& input, const Tensor& sums, const BlockSums& scratch);

constexpr int64_t kWidestNorm = 32768;
void normalize_backward(Queue& queue, const NormBackwardOp& op, const BlockSums& scratch);

void rotate_backward(Queue& queue, const RotaryBackwardOp& op, const BlockSums& scratch);
void embed_backward(Queue& queue, const Tensor& table_gradient, const EmbedBackwardOp& op);
void logit_gradient(Queue& queue, const LogitGradientOp& op);

void add_squares(Queue& queue, const Tensor& input, float scale, const Tensor& partial_sums);
// With `overlaps`, it follows Adam's kernels for other parameters, and need not wait for them.
void adam(Queue& queue, const AdamOp& op, bool overlaps);

}  // namespace partita::cuda
