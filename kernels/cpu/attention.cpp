#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/cpu/attention_head.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

// Returns the log of the sum of the scores' exponentials.
float softmax(float* scores, int64_t count) {
  const float largest = maximum(scores, count);
  const float sum = exponentiate(scores, count, largest);
  rescale(scores, count, 1 / sum);
  return largest + std::log(sum);
}

void attend_head(const AttentionOp& op, int64_t sequence, int head) {
  // With so few queries, such as a prompt's beams, copying the keys costs more than the products.
  constexpr int kFewQueries = 8;
  static thread_local Scratch query_scratch, bias_scratch, score_scratch, result_scratch;
  static thread_local HeadMatrix copies;
  const Heads& heads = op.heads;
  const SequenceRows queries(op.query_sequences, sequence);
  if (queries.count == 0) return;
  const SequenceRows keys(op.key_sequences, sequence);
  const HeadBias bias(op.bias, head, bias_scratch);
  const KeyValues memory = head_rows(op.memory, heads, head, keys.start, keys.count);
  const bool are_few = queries.count <= kFewQueries;
  const Tensor transposed_keys = are_few ? Tensor() : copies.transposed(memory.keys);
  const Tensor values = are_few ? memory.values : copies.dense(memory.values);

  for (int first = 0; first < queries.count; first += QueryTile::kMostRows) {
    const QueryTile tile(op, first, queries.count, keys.count);
    const Tensor own = query_scratch.widened(head_rows(op.queries, heads, head, queries.start + first, tile.rows));
    const Tensor scores =
        are_few ? score_scratch.matrix(tile.rows, tile.seen) : tile_products(own, transposed_keys, tile, score_scratch);
    if (are_few) dot_rows(own, memory.keys.slice_rows(tile.first_key, tile.seen), scores);
    for (int i = 0; i < tile.rows; ++i) {
      const int64_t row = queries.start + first + i;
      const int first_key = tile.first_key + tile.begin(i);
      const int count = tile.end(i) - tile.begin(i);
      float* seen = scores.row<float>(i) + tile.begin(i);
      rescale(seen, count, heads.score_scale);
      bias.add(seen, first_key, count, first + i);
      const float log_sum = softmax(seen, count);
      if (!op.log_sums.empty()) op.log_sums.row<float>(row)[head] = log_sum;
      drop_weights(op.dropout, row, head, first_key, seen, count);
      tile.zero_unseen(scores.row<float>(i), i);
    }
    const Tensor result = result_scratch.matrix(tile.rows, heads.size);
    combine_rows(scores, values.slice_rows(tile.first_key, tile.seen), result, /*accumulate=*/false);
    Scratch::copy(result, head_rows(op.output, heads, head, queries.start + first, tile.rows));
  }
}

int prompt_length(const DecodeAttentionOp& op, int64_t row) {
  return op.prompt_lengths.empty() ? 0 : *op.prompt_lengths.row<int32_t>(row);
}

// The cache's rows that hold a row's own keys from `first` to `end`, the last of which is fresh. Beams swap places at
// most steps, so few of their keys lie together.
std::span<const int32_t> list_own_keys(const DecodeAttentionOp& op, int64_t row, int first, int end) {
  static thread_local std::vector<int32_t> storage;
  const int count = end - first;
  storage.resize(count);
  int32_t* places = storage.data();
  const int32_t* owners = op.owners.empty() ? nullptr : op.owners.row<int32_t>(row) + first;
  const auto capacity = static_cast<int32_t>(op.capacity);
  const int listed = owners == nullptr ? 0 : std::max(count - 1, 0);
#pragma omp simd
  for (int i = 0; i < listed; ++i) places[i] = owners[i] * capacity + first + i;
  std::iota(places + listed, places + count, static_cast<int32_t>(row) * capacity + first + listed);
  return storage;
}

void attend_step_head(const DecodeAttentionOp& op, int64_t row, int head) {
  static thread_local Scratch query_scratch, score_scratch, result_scratch, bias_scratch;
  const int shared = prompt_length(op, row);
  const int end = op.positions.empty() ? shared : *op.positions.row<int32_t>(row) + 1;
  const int first = op.heads.first_key(end - 1);
  const int first_own = std::max(first, shared);
  const int seen = first_own - first;  // of the prompt's keys
  const KeyValues prompt =
      seen > 0 ? head_rows(op.prompt, op.heads, head, *op.prompt_starts.row<int32_t>(row) + first, seen) : KeyValues();
  const KeyValues cache = head_rows(op.cache, op.heads, head, 0, op.cache.keys.rows);
  const std::span<const int32_t> own = list_own_keys(op, row, first_own - shared, end - shared);

  const Tensor query = query_scratch.widened(head_rows(op.queries, op.heads, head, row, 1));
  const Tensor scores = score_scratch.matrix(1, end - first);
  auto* weights = scores.row<float>();
  if (seen > 0) dot_rows(query, prompt.keys, scores.slice_cols(0, seen));
  dot_listed_rows(query.row<float>(), {cache.keys, own}, weights + seen);
  rescale(weights, scores.cols, op.heads.score_scale);
  HeadBias(op.bias, head, bias_scratch).add(weights, first, scores.cols, end - 1);
  softmax(weights, scores.cols);

  const Tensor result = result_scratch.matrix(1, op.heads.size);
  std::fill_n(result.row<float>(), result.cols, 0.0F);
  if (seen > 0) combine_rows(scores.slice_cols(0, seen), prompt.values, result, /*accumulate=*/true);
  combine_listed_rows(weights + seen, {cache.values, own}, result.row<float>());
  Scratch::copy(result, head_rows(op.output, op.heads, head, row, 1));
}

}  // namespace

void attend(const AttentionOp& op) {
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int64_t sequence = 0; sequence < op.query_sequences.count; ++sequence) {
    for (int head = 0; head < op.heads.count; ++head) attend_head(op, sequence, head);
  }
}

void attend_decode(const DecodeAttentionOp& op) {
  for (int64_t row = 0; row < op.positions.rows; ++row) {
    const int64_t place = row * op.capacity + *op.positions.row<int32_t>(row) - prompt_length(op, row);
    Scratch::copy(op.fresh.keys.slice_rows(row, 1), op.cache.keys.slice_rows(place, 1));
    Scratch::copy(op.fresh.values.slice_rows(row, 1), op.cache.values.slice_rows(place, 1));
  }
#pragma omp parallel for collapse(2) schedule(static)
  for (int64_t row = 0; row < op.queries.rows; ++row) {
    for (int head = 0; head < op.heads.count; ++head) attend_step_head(op, row, head);
  }
}

}  // namespace partita::cpu
