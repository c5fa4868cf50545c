// A thread takes one head of keys of one sequence, with all of its query heads, so no two threads add to one sum.
#include "kernels/attention_scratch.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_head.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

// Turns the gradient of a softmax's weights into that of its scores.
void softmax_backward(float* weights, float* gradients, int64_t count) {
  // Smaller weights add nothing to a sum, and their products are subnormal, which is slow.
  constexpr float kNegligible = 0x1p-60F;
  float mean = 0;
#pragma omp simd reduction(+ : mean)
  for (int64_t i = 0; i < count; ++i) {
    weights[i] = weights[i] < kNegligible ? 0 : weights[i];
    mean += weights[i] * gradients[i];
  }
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) gradients[i] = weights[i] * (gradients[i] - mean);
}

Tensor zeroed(const Tensor& dense) {
  std::fill_n(dense.row<float>(), dense.rows * dense.cols, 0.0F);
  return dense;
}

// The gradient of one head's bias at each distance, from one sequence.
Tensor distance_sums(const AttentionBackwardOp& op, int64_t sequence, int head) {
  return AttentionScratch(op.forward).distance_sums(op.scratch).slice_rows(sequence * op.forward.heads.count + head, 1);
}

// Writes one head's query gradient, and adds to `sums`. Both `memory` and `sums` are fp32, of this sequence and head.
void backward_head(const AttentionBackwardOp& op, int64_t sequence, int head, const KeyValues& memory,
                   const KeyValues& sums) {
  static thread_local Scratch query_scratch, output_scratch, weight_scratch, gradient_scratch, result_scratch,
      bias_scratch, factor_scratch;
  const AttentionOp& forward = op.forward;
  const Heads& heads = forward.heads;
  const SequenceRows rows(forward.query_sequences, sequence);
  const HeadBias bias(forward.bias, head, bias_scratch);
  auto* by_distance = zeroed(distance_sums(op, sequence, head)).row<float>();

  for (int first = 0; first < rows.count; first += QueryTile::kMostRows) {
    const QueryTile tile(forward, first, rows.count, static_cast<int>(memory.keys.rows));
    const auto own = [&](const Tensor& all) { return head_rows(all, heads, head, rows.start + first, tile.rows); };
    const auto seen = [&](const Tensor& all) { return all.slice_rows(tile.first_key, tile.seen); };
    const Tensor queries = query_scratch.widened(own(forward.queries));
    const Tensor output_gradient = output_scratch.widened(own(op.output_gradient));
    const Tensor weights = weight_scratch.matrix(tile.rows, tile.seen);
    const Tensor gradients = gradient_scratch.matrix(tile.rows, tile.seen);
    multiply(queries, seen(memory.keys), /*transpose_right=*/true, heads.score_scale, weights, false);
    multiply(output_gradient, seen(memory.values), /*transpose_right=*/true, 1, gradients, false);

    for (int i = 0; i < tile.rows; ++i) {
      const int64_t row = rows.start + first + i;
      const int first_key = tile.first_key + tile.begin(i);
      const int count = tile.end(i) - tile.begin(i);
      float* weight = weights.row<float>(i) + tile.begin(i);
      float* gradient = gradients.row<float>(i) + tile.begin(i);
      const float* factors = forward.dropout.exists()
                                 ? dropout_factors(forward.dropout, row, head, first_key, count, factor_scratch)
                                 : nullptr;
      bias.add(weight, first_key, count, first + i);
      exponentiate(weight, count, forward.log_sums.row<float>(row)[head]);
      if (factors != nullptr) multiply_by(factors, gradient, count);
      softmax_backward(weight, gradient, count);
      if (factors != nullptr) multiply_by(factors, weight, count);
      bias.add_gradient(gradient, first_key, count, first + i, by_distance);
      tile.zero_unseen(weights.row<float>(i), i);
      tile.zero_unseen(gradients.row<float>(i), i);
    }

    const Tensor result = result_scratch.matrix(tile.rows, heads.size);
    multiply(gradients, seen(memory.keys), /*transpose_right=*/false, heads.score_scale, result, false);
    Scratch::copy(result, own(op.query_gradient));
    multiply(gradients, queries, false, heads.score_scale, seen(sums.keys), true, /*transpose_left=*/true);
    multiply(weights, output_gradient, false, 1, seen(sums.values), true, /*transpose_left=*/true);
  }
}

void backward_group(const AttentionBackwardOp& op, int64_t sequence, int first_head) {
  static thread_local Scratch key_scratch, value_scratch, sum_scratch;
  const Heads& heads = op.forward.heads;
  const SequenceRows rows(op.forward.key_sequences, sequence);
  const KeyValues stored = head_rows(op.forward.memory, heads, first_head, rows.start, rows.count);
  const KeyValues memory{key_scratch.widened(stored.keys), value_scratch.widened(stored.values)};
  const KeyValues sums = KeyValues::halves(zeroed(sum_scratch.matrix(rows.count, int64_t{2} * heads.size)));
  for (int head = first_head; head < first_head + heads.group; ++head) backward_head(op, sequence, head, memory, sums);
  const KeyValues target = head_rows(op.memory_gradient, heads, first_head, rows.start, rows.count);
  Scratch::copy(sums.keys, target.keys);
  Scratch::copy(sums.values, target.values);
}

void add_bias_gradient(const AttentionBackwardOp& op) {
  const Tensor& bucket = op.forward.bias.bucket;
  for (int64_t sequence = 0; sequence < op.forward.query_sequences.count; ++sequence) {
    for (int head = 0; head < op.forward.heads.count; ++head) {
      const float* sums = distance_sums(op, sequence, head).row<float>();
      for (int64_t i = 0; i < bucket.rows; ++i) op.bias_gradient.row<float>(*bucket.row<int32_t>(i))[head] += sums[i];
    }
  }
}

}  // namespace

void attend_backward(const AttentionBackwardOp& op) {
  const Heads& heads = op.forward.heads;
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int64_t sequence = 0; sequence < op.forward.key_sequences.count; ++sequence) {
    for (int head = 0; head < heads.count; head += heads.group) backward_group(op, sequence, head);
  }
  if (!op.bias_gradient.empty()) add_bias_gradient(op);
}

}  // namespace partita::cpu
