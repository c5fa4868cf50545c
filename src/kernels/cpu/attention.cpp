#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/attention_head.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

void scale(float* values, int64_t count, float factor) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] *= factor;
}

// Returns the log of the sum of the scores' exponentials.
float softmax(float* scores, int64_t count) {
  const float largest = maximum(scores, count);
  const float sum = exponentiate(scores, count, largest);
  scale(scores, count, 1 / sum);
  return largest + std::log(sum);
}

// A tile of queries: `weigh(scores, i)` turns query i's scores into weights.
void attend_tile(const Tensor& queries, const KeyValues& memory, float score_scale, const Tensor& output, auto weigh) {
  // With so few queries, packing the keys for oneDNN costs more than the product.
  constexpr int64_t kFewQueries = 8;
  static thread_local Scratch key_scratch, score_scratch, result_scratch;
  const Tensor scores = score_scratch.matrix(queries.rows, memory.keys.rows);
  const Tensor result = result_scratch.matrix(queries.rows, queries.cols);
  if (queries.rows <= kFewQueries) {
    dot_rows(queries, memory.keys, scores);
    scale(scores.row<float>(), scores.rows * scores.cols, score_scale);
    std::fill_n(result.row<float>(), result.rows * result.cols, 0.0F);
    for (int i = 0; i < queries.rows; ++i) {
      weigh(scores.row<float>(i), i);
      combine_rows(scores.row<float>(i), memory.values, result.row<float>(i));
    }
  } else {
    multiply(queries, key_scratch.widened(memory.keys), /*transpose_right=*/true, score_scale, scores, false);
    for (int i = 0; i < queries.rows; ++i) weigh(scores.row<float>(i), i);
    multiply(scores, key_scratch.widened(memory.values), /*transpose_right=*/false, 1, result, false);
  }
  Scratch::copy(result, output);
}

void attend_head(const AttentionOp& op, int64_t sequence, int head) {
  static thread_local Scratch query_scratch, bias_scratch, factor_scratch;
  const Heads& heads = op.heads;
  const SequenceRows queries(op.query_sequences, sequence);
  const SequenceRows keys(op.key_sequences, sequence);
  const HeadBias bias(op.bias, head, bias_scratch);

  for (int first = 0; first < queries.count; first += QueryTile::kMostRows) {
    const QueryTile tile(op, first, queries.count, keys.count);
    const auto weigh = [&](float* scores, int i) {
      const int64_t row = queries.start + first + i;
      const int first_key = tile.first_key + tile.begin(i);
      const int count = tile.end(i) - tile.begin(i);
      float* seen = scores + tile.begin(i);
      bias.add(seen, first_key, count, first + i);
      const float log_sum = softmax(seen, count);
      if (!op.log_sums.empty()) op.log_sums.row<float>(row)[head] = log_sum;
      if (op.dropout.exists()) {
        multiply_by(dropout_factors(op.dropout, row, head, first_key, count, factor_scratch), seen, count);
      }
      tile.zero_unseen(scores, i);
    };
    attend_tile(query_scratch.widened(head_rows(op.queries, heads, head, queries.start + first, tile.rows)),
                head_rows(op.memory, heads, head, keys.start + tile.first_key, tile.seen), heads.score_scale,
                head_rows(op.output, heads, head, queries.start + first, tile.rows), weigh);
  }
}

int source_length(const StepAttentionOp& op, int64_t row) {
  return op.source_lengths.empty() ? 0 : *op.source_lengths.row<int32_t>(row);
}

// Calls `visit(position, keys and values)` for each run of a row's keys that lie together, from `first` to `end`.
void for_each_run(const StepAttentionOp& op, int64_t row, int head, int first, int end, auto visit) {
  const int shared = source_length(op, row);
  if (first < shared) {
    visit(first, head_rows(op.source, op.heads, head, *op.source_starts.row<int32_t>(row) + first, shared - first));
  }
  const auto owner = [&](int key) -> int64_t {
    return op.owners.empty() || key == end - 1 ? row : op.owners.row<int32_t>(row)[key - shared];
  };
  for (int key = std::max(first, shared), next = key; key < end; key = next) {
    while (next < end && owner(next) == owner(key)) ++next;
    visit(key, head_rows(op.cache, op.heads, head, owner(key) * op.capacity + key - shared, next - key));
  }
}

void attend_step_head(const StepAttentionOp& op, int64_t row, int head) {
  static thread_local Scratch query_scratch, score_scratch, result_scratch, bias_scratch;
  const int end = op.positions.empty() ? source_length(op, row) : *op.positions.row<int32_t>(row) + 1;
  const int first = op.heads.first_key(end - 1);
  const Tensor query = query_scratch.widened(head_rows(op.queries, op.heads, head, row, 1));
  const Tensor scores = score_scratch.matrix(1, end - first);
  auto* weights = scores.row<float>();
  for_each_run(op, row, head, first, end, [&](int key, const KeyValues& run) {
    dot_rows(query, run.keys, scores.slice_cols(key - first, run.keys.rows));
  });
  scale(weights, scores.cols, op.heads.score_scale);
  HeadBias(op.bias, head, bias_scratch).add(weights, first, scores.cols, end - 1);
  softmax(weights, scores.cols);

  const Tensor result = result_scratch.matrix(1, op.heads.size);
  std::fill_n(result.row<float>(), result.cols, 0.0F);
  for_each_run(op, row, head, first, end, [&](int key, const KeyValues& run) {
    combine_rows(weights + key - first, run.values, result.row<float>());
  });
  Scratch::copy(result, head_rows(op.output, op.heads, head, row, 1));
}

}  // namespace

void attend(const AttentionOp& op) {
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int64_t sequence = 0; sequence < op.query_sequences.count; ++sequence) {
    for (int head = 0; head < op.heads.count; ++head) attend_head(op, sequence, head);
  }
}

void attend_step(const StepAttentionOp& op) {
  for (int64_t row = 0; row < op.positions.rows; ++row) {
    const int64_t place = row * op.capacity + *op.positions.row<int32_t>(row) - source_length(op, row);
    Scratch::copy(op.fresh.keys.slice_rows(row, 1), op.cache.keys.slice_rows(place, 1));
    Scratch::copy(op.fresh.values.slice_rows(row, 1), op.cache.values.slice_rows(place, 1));
  }
#pragma omp parallel for collapse(2) schedule(static)
  for (int64_t row = 0; row < op.queries.rows; ++row) {
    for (int head = 0; head < op.heads.count; ++head) attend_step_head(op, row, head);
  }
}

}  // namespace partita::cpu
