// A thread takes one head of keys of one sequence, with all of its query heads, so no two threads add to one sum.
#include "kernels/attention_scratch.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_head.h"
#include "kernels/cpu/vector_math.h"
#include "kernels/formulas.h"

namespace partita::cpu {
namespace {

// Turns the gradient of a softmax's weights into that of its scores. Returns its mean under the weights.
float softmax_backward(float* weights, float* gradients, int64_t count) {
  // Smaller weights add nothing to a sum, and their products are subnormal, which is slow.
  constexpr float kNegligible = 0x1p-60F;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) weights[i] = weights[i] < kNegligible ? 0 : weights[i];
  const float mean = dot(weights, gradients, count);
  rescale(gradients, count, 1, -mean);
  multiply_by(weights, gradients, count);
  return mean;
}

Tensor zeroed(const Tensor& dense) {
  std::fill_n(dense.row<float>(), dense.rows * dense.cols, 0.0F);
  return dense;
}

// The gradient of one head's bias at each distance, or else of its sink, from one sequence.
Tensor distance_sums(const AttentionBackwardOp& op, int64_t sequence, int head) {
  return AttentionScratch(op.forward).distance_sums(op.scratch).slice_rows(sequence * op.forward.heads.count + head, 1);
}

// The fp32 keys and values of one sequence and head, and the sums of their gradients.
struct HeadMemory {
  Tensor keys;
  KeyValues transposed;
  KeyValues transposed_sums;
};

// transposed_sums += rows^T * products, for a tile of queries.
void add_to_sums(const Tensor& rows, const Tensor& products, const QueryTile& tile, const Tensor& transposed_sums) {
  static thread_local Scratch scratch;
  const Tensor factors = scratch.matrix(rows.cols, rows.rows);
  transpose(rows, factors);
  // Whole vectors, whose surplus adds zeros.
  const Tensor padded = products.slice_cols(0, products.stride);
  for (int64_t i = 0; i < padded.rows; ++i) std::fill(padded.row<float>(i) + tile.seen, padded.row<float>(i + 1), 0.0F);
  combine_rows(factors, padded, transposed_sums.slice_cols(tile.first_key, padded.cols), /*accumulate=*/true);
}

// Writes one head's query gradient, and adds to the memory's sums.
void backward_head(const AttentionBackwardOp& op, int64_t sequence, int head, const HeadMemory& memory) {
  static thread_local Scratch query_scratch, output_scratch, weight_scratch, gradient_scratch, result_scratch,
      bias_scratch, slope_scratch;
  const AttentionOp& forward = op.forward;
  const Heads& heads = forward.heads;
  const SequenceRows rows(forward.query_sequences, sequence);
  const HeadBias bias(forward.bias, head, bias_scratch);
  auto* by_distance = zeroed(distance_sums(op, sequence, head)).row<float>();

  const auto key_count = static_cast<int>(memory.keys.rows);
  const int skipped = forward.causal ? key_count - rows.count : 0;
  for (int first = 0; first < rows.count; first += QueryTile::kMostRows) {
    const QueryTile tile(forward.heads, forward.causal, skipped + first, skipped + rows.count, key_count);
    const auto own = [&](const Tensor& all) { return head_rows(all, heads, head, rows.start + first, tile.rows); };
    const Tensor queries = query_scratch.widened(own(forward.queries));
    const Tensor output_gradient = output_scratch.widened(own(op.output_gradient));
    const Tensor weights = tile_products(queries, memory.transposed.keys, tile, weight_scratch);
    const Tensor gradients = tile_products(output_gradient, memory.transposed.values, tile, gradient_scratch);

    for (int i = 0; i < tile.rows; ++i) {
      const int64_t row = rows.start + first + i;
      const int first_key = tile.first_key + tile.begin(i);
      const int count = tile.end(i) - tile.begin(i);
      float* weight = weights.row<float>(i) + tile.begin(i);
      float* gradient = gradients.row<float>(i) + tile.begin(i);
      rescale(weight, count, heads.score_scale);
      bias.add(weight, first_key, count, tile.first + i);
      const Tensor slopes = slope_scratch.matrix(1, heads.cap > 0 ? count : 0);
      cap(weight, slopes.cols, heads.cap);
      for (int64_t key = 0; key < slopes.cols; ++key) slopes.row<float>()[key] = slope_of_cap(weight[key], heads.cap);
      const float log_sum = forward.log_sums.row<float>(row)[head];
      exponentiate(weight, count, log_sum);
      drop_weights(forward.dropout, row, head, first_key, gradient, count);
      const float mean = softmax_backward(weight, gradient, count);
      if (!op.sink_gradient.empty()) *by_distance -= std::exp(bias.sink() - log_sum) * mean;
      multiply_by(slopes.row<float>(), gradient, slopes.cols);
      drop_weights(forward.dropout, row, head, first_key, weight, count);
      bias.add_gradient(gradient, first_key, count, tile.first + i, by_distance);
      rescale(gradient, count, heads.score_scale);
      tile.zero_unseen(weights.row<float>(i), i);
      tile.zero_unseen(gradients.row<float>(i), i);
    }

    const Tensor result = result_scratch.matrix(tile.rows, heads.size);
    combine_rows(gradients, memory.keys.slice_rows(tile.first_key, tile.seen), result, /*accumulate=*/false);
    Scratch::copy(result, own(op.query_gradient));
    add_to_sums(queries, gradients, tile, memory.transposed_sums.keys);
    add_to_sums(output_gradient, weights, tile, memory.transposed_sums.values);
  }
}

void backward_group(const AttentionBackwardOp& op, int64_t sequence, int first_head) {
  static thread_local HeadMatrix keys, values;
  static thread_local Scratch sum_scratch, result_scratch;
  const Heads& heads = op.forward.heads;
  const SequenceRows rows(op.forward.key_sequences, sequence);
  const KeyValues stored = head_rows(op.forward.memory, heads, first_head, rows.start, rows.count);
  const KeyValues transposed{keys.transposed(stored.keys), values.transposed(stored.values)};
  const Tensor sums = zeroed(sum_scratch.matrix(int64_t{2} * heads.size, transposed.keys.cols));
  const HeadMemory memory{
      keys.dense(stored.keys), transposed, {sums.slice_rows(0, heads.size), sums.slice_rows(heads.size, heads.size)}};
  for (int head = first_head; head < first_head + heads.group; ++head) backward_head(op, sequence, head, memory);

  const Tensor result = result_scratch.matrix(rows.count, sums.rows);
  transpose(sums.slice_cols(0, rows.count), result);
  const KeyValues target = head_rows(op.memory_gradient, heads, first_head, rows.start, rows.count);
  Scratch::copy(KeyValues::halves(result).keys, target.keys);
  Scratch::copy(KeyValues::halves(result).values, target.values);
}

void add_bias_gradient(const AttentionBackwardOp& op) {
  const Tensor& bucket = op.forward.bias.bucket;
  for (int64_t sequence = 0; sequence < op.forward.query_sequences.count; ++sequence) {
    for (int head = 0; head < op.forward.heads.count; ++head) {
      const float* sums = distance_sums(op, sequence, head).row<float>();
      if (!op.sink_gradient.empty()) op.sink_gradient.row<float>()[head] += *sums;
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
  if (!op.bias_gradient.empty() || !op.sink_gradient.empty()) add_bias_gradient(op);
}

}  // namespace partita::cpu
