#include "kernels/cpu/attention.h"

#include <algorithm>

#include "kernels/cpu/product.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

// One head's bias, by distance.
class HeadBias {
 public:
  HeadBias(const PositionBias& bias, int head, Scratch& scratch) : reach_(bias.max_distance()) {
    if (bias.table.empty()) return;
    auto* values = scratch.matrix(1, bias.bucket.rows).row<float>();
    const Tensor column = bias.table.slice_cols(head, 1);
    for (int64_t i = 0; i < bias.bucket.rows; ++i) {
      const int32_t bucket = bias.bucket.row<int32_t>()[i];
      values[i] = column.dtype == DType::f32 ? *column.row<float>(bucket) : from_bf16(*column.row<uint16_t>(bucket));
    }
    centre_ = values + reach_;
  }

  void add(float* scores, int64_t count, int64_t query) const {
    if (centre_ == nullptr) return;
    const int64_t near = std::clamp<int64_t>(query - reach_, 0, count);
    const int64_t far = std::clamp<int64_t>(query + reach_, near, count);
    for (int64_t key = 0; key < near; ++key) scores[key] += centre_[-reach_];
#pragma omp simd
    for (int64_t key = near; key < far; ++key) scores[key] += centre_[key - query];
    for (int64_t key = far; key < count; ++key) scores[key] += centre_[reach_];
  }

 private:
  int64_t reach_;
  const float* centre_ = nullptr;
};

void scale(float* values, int64_t count, float factor) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] *= factor;
}

void softmax(float* scores, int64_t count) {
  scale(scores, count, 1 / exponentiate(scores, count, maximum(scores, count)));
}

Tensor head_rows(const Tensor& tensor, const Heads& heads, int head, int64_t first, int64_t count) {
  return tensor.slice_rows(first, count).slice_cols(static_cast<int64_t>(head) * heads.size, heads.size);
}

void attend_head(const AttentionOp& op, int64_t sequence, int head) {
  constexpr int64_t kQueryTile = 96;  // bounds the scores held at once
  static thread_local Scratch query_scratch, key_scratch, value_scratch, score_scratch, result_scratch, bias_scratch;
  const int32_t* query_range = op.query_sequences.offsets.row<int32_t>(sequence);
  const int32_t* key_range = op.key_sequences.offsets.row<int32_t>(sequence);
  const int64_t query_count = query_range[1] - query_range[0];
  const int64_t key_count = key_range[1] - key_range[0];
  const Tensor keys = key_scratch.widened(head_rows(op.keys, op.heads, head, key_range[0], key_count));
  const Tensor values = value_scratch.widened(head_rows(op.values, op.heads, head, key_range[0], key_count));
  const HeadBias bias(op.bias, head, bias_scratch);

  for (int64_t first = 0; first < query_count; first += kQueryTile) {
    const int64_t rows = std::min(kQueryTile, query_count - first);
    const int64_t seen = op.causal ? first + rows : key_count;
    const Tensor queries = query_scratch.widened(head_rows(op.queries, op.heads, head, query_range[0] + first, rows));
    const Tensor scores = score_scratch.matrix(rows, seen);
    multiply(queries, keys.slice_rows(0, seen), /*transpose_right=*/true, op.heads.score_scale, scores, false);
    for (int64_t i = 0; i < rows; ++i) {
      auto* row = scores.row<float>(i);
      const int64_t visible = op.causal ? first + i + 1 : seen;
      bias.add(row, visible, first + i);
      softmax(row, visible);
      std::fill(row + visible, row + seen, 0.0F);
    }
    const Tensor result = result_scratch.matrix(rows, op.heads.size);
    multiply(scores, values.slice_rows(0, seen), /*transpose_right=*/false, 1, result, false);
    Scratch::copy(result, head_rows(op.output, op.heads, head, query_range[0] + first, rows));
  }
}

void attend_step_head(const StepAttentionOp& op, int64_t row, int head) {
  static thread_local Scratch query_scratch, score_scratch, result_scratch, bias_scratch;
  const int64_t start = *op.key_starts.row<int32_t>(row);
  const int64_t count = *op.key_counts.row<int32_t>(row);
  const Tensor keys = head_rows(op.keys, op.heads, head, start, count);
  const Tensor values = head_rows(op.values, op.heads, head, start, count);
  if (!op.new_keys.empty()) {
    Scratch::copy(head_rows(op.new_keys, op.heads, head, row, 1), keys.slice_rows(count - 1, 1));
    Scratch::copy(head_rows(op.new_values, op.heads, head, row, 1), values.slice_rows(count - 1, 1));
  }
  const Tensor scores = score_scratch.matrix(1, count);
  dot_rows(query_scratch.widened(head_rows(op.queries, op.heads, head, row, 1)), keys, scores);
  scale(scores.row<float>(), count, op.heads.score_scale);
  HeadBias(op.bias, head, bias_scratch).add(scores.row<float>(), count, count - 1);
  softmax(scores.row<float>(), count);
  const Tensor result = result_scratch.matrix(1, op.heads.size);
  combine_rows(scores.row<float>(), values, result.row<float>());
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
#pragma omp parallel for collapse(2) schedule(static)
  for (int64_t row = 0; row < op.queries.rows; ++row) {
    for (int head = 0; head < op.heads.count; ++head) attend_step_head(op, row, head);
  }
}

}  // namespace partita::cpu
