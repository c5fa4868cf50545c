#include "kernels/cpu/attention.h"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/cpu/attention_head.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

// With so few queries, such as a decode step's, copying the keys costs more than the products.
constexpr int kFewQueries = 8;

// Turns one query's dot products with `count` keys from `first_key` into weights. Returns the log of the sum of the
// scores' exponentials. It sees only that query's own keys, so its bits do not depend on the tile around it.
float softmax(float* scores, int first_key, int count, int position, const Heads& heads, const HeadBias& bias) {
  rescale(scores, count, heads.score_scale);
  bias.add(scores, first_key, count, position);
  if (heads.cap > 0) cap(scores, count, heads.cap);
  const float largest = std::max(maximum(scores, count), bias.sink());
  const float sum = exponentiate(scores, count, largest) + std::exp(bias.sink() - largest);
  rescale(scores, count, 1 / sum);
  return largest + std::log(sum);
}

// One head of `queries`, against keys and values from position 0. `tile_from(row)` gives the tile that starts there.
// `finish(row, first_key, weights, count, log_sum)` may change a query's weights.
void attend_in_tiles(const Heads& heads, const HeadBias& bias, const Tensor& queries, const KeyValues& memory,
                     const Tensor& output, auto tile_from, auto finish) {
  static thread_local Scratch query_scratch, score_scratch, result_scratch;
  static thread_local HeadMatrix copies;
  const bool are_few = queries.rows <= kFewQueries;
  const Tensor transposed_keys = are_few ? Tensor() : copies.transposed(memory.keys);
  const Tensor values = are_few ? memory.values : copies.dense(memory.values);

  for (int first = 0; first < queries.rows; first += QueryTile::kMostRows) {
    const QueryTile tile = tile_from(first);
    const Tensor own = query_scratch.widened(queries.slice_rows(first, tile.rows));
    const Tensor scores =
        are_few ? score_scratch.matrix(tile.rows, tile.seen) : tile_products(own, transposed_keys, tile, score_scratch);
    if (are_few) dot_rows(own, memory.keys.slice_rows(tile.first_key, tile.seen), scores);
    for (int i = 0; i < tile.rows; ++i) {
      const int first_key = tile.first_key + tile.begin(i);
      const int count = tile.end(i) - tile.begin(i);
      float* seen = scores.row<float>(i) + tile.begin(i);
      finish(first + i, first_key, seen, count, softmax(seen, first_key, count, tile.first + i, heads, bias));
      tile.zero_unseen(scores.row<float>(i), i);
    }
    const Tensor result = result_scratch.matrix(tile.rows, heads.size);
    combine_rows(scores, values.slice_rows(tile.first_key, tile.seen), result, /*accumulate=*/false);
    Scratch::copy(result, output.slice_rows(first, tile.rows));
  }
}

void attend_sequence(const AttentionOp& op, int64_t sequence, int head) {
  static thread_local Scratch bias_scratch;
  const SequenceRows queries(op.query_sequences, sequence);
  if (queries.count == 0) return;
  const SequenceRows keys(op.key_sequences, sequence);
  const int skipped = op.causal ? keys.count - queries.count : 0;
  const auto own = [&](const Tensor& all) { return head_rows(all, op.heads, head, queries.start, queries.count); };
  attend_in_tiles(
      op.heads, HeadBias(op.bias, head, bias_scratch), own(op.queries),
      head_rows(op.memory, op.heads, head, keys.start, keys.count), own(op.output),
      [&](int first) { return QueryTile(op.heads, op.causal, skipped + first, skipped + queries.count, keys.count); },
      [&](int query, int first_key, float* weights, int count, float log_sum) {
        const int64_t row = queries.start + query;
        if (!op.log_sums.empty()) op.log_sums.row<float>(row)[head] = log_sum;
        drop_weights(op.dropout, row, head, first_key, weights, count);
      });
}

std::span<const int32_t> slots_of(const CachedAttentionOp& op, const AttentionItem& item) {
  return {op.table.row<int32_t>(item.table_row), static_cast<size_t>(item.end_key)};
}

KeyValues cached_head(const CachedAttentionOp& op, int head) {
  return head_rows(KeyValues::halves(op.cache), op.heads, head, 0, op.cache.rows);
}

// For an item of many tokens. With a causal mask, their positions follow each other.
void attend_chunk(const CachedAttentionOp& op, const AttentionItem& item, int head) {
  static thread_local Scratch key_scratch, value_scratch, bias_scratch;
  const auto gathered = [&](const Tensor& all, Scratch& scratch) {
    const Tensor rows = scratch.matrix(item.end_key, all.cols);
    int64_t key = 0;
    for (const int32_t slot : slots_of(op, item)) Scratch::copy(all.slice_rows(slot, 1), rows.slice_rows(key++, 1));
    return rows;
  };
  const KeyValues cache = cached_head(op, head);
  const auto own = [&](const Tensor& all) { return head_rows(all, op.heads, head, item.first_token, item.tokens); };
  const int start = item.least_position;
  attend_in_tiles(
      op.heads, HeadBias(op.bias, head, bias_scratch), own(op.queries),
      {gathered(cache.keys, key_scratch), gathered(cache.values, value_scratch)}, own(op.output),
      [&](int first) { return QueryTile(op.heads, op.causal, start + first, start + item.tokens, item.end_key); },
      [](auto...) {});
}

// For an item of few tokens, and `count` heads that share their keys. It reads the keys where they lie.
void attend_few(const CachedAttentionOp& op, const AttentionItem& item, int first_head, int count) {
  static thread_local Scratch query_scratch, score_scratch, result_scratch, bias_scratch;
  const Heads& heads = op.heads;
  const KeyValues cache = cached_head(op, first_head);
  const int first_key = heads.first_key(item.least_position);
  const std::span<const int32_t> slots = slots_of(op, item).subspan(first_key);
  const auto row_of = [&](const Tensor& all, int row) {
    return head_rows(all, heads, first_head + row % count, item.first_token + row / count, 1);
  };

  const Tensor queries = query_scratch.matrix(int64_t{item.tokens} * count, heads.size);
  for (int row = 0; row < queries.rows; ++row) Scratch::copy(row_of(op.queries, row), queries.slice_rows(row, 1));
  const Tensor scores = score_scratch.matrix(queries.rows, std::ssize(slots));
  dot_listed_rows(queries, {cache.keys, slots}, scores);
  const Tensor result = result_scratch.matrix(1, heads.size);
  for (int row = 0; row < queries.rows; ++row) {
    const int position = *op.positions.row<int32_t>(item.first_token + row / count);
    const int first = heads.first_key(position);
    const int seen = (op.causal ? position + 1 : item.end_key) - first;
    float* weights = scores.row<float>(row) + (first - first_key);
    softmax(weights, first, seen, position, heads, HeadBias(op.bias, first_head + row % count, bias_scratch));
    combine_listed_rows(weights, {cache.values, slots.subspan(first - first_key, seen)}, result.row<float>());
    Scratch::copy(result, row_of(op.output, row));
  }
}

}  // namespace

void attend(const AttentionOp& op) {
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int64_t sequence = 0; sequence < op.query_sequences.count; ++sequence) {
    for (int head = 0; head < op.heads.count; ++head) attend_sequence(op, sequence, head);
  }
}

void attend_cached(const CachedAttentionOp& op) {
  const std::span items(op.work.items.row<const AttentionItem>(), *op.work.item_count.row<int32_t>());
  for (const AttentionItem& item : op.fresh.empty() ? items.first(0) : items) {
    Scratch::copy(op.fresh.slice_rows(item.first_token, 1), op.cache.slice_rows(slots_of(op, item).back(), 1));
  }
  // Heads that share their keys go together, if that leaves enough pieces for the threads.
  const int key_heads = op.heads.count / op.heads.group;
  const int together = std::ssize(items) * key_heads >= omp_get_max_threads() ? op.heads.group : 1;
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (size_t index = 0; index < items.size(); ++index) {
    for (int head = 0; head < op.heads.count; ++head) {
      const AttentionItem& item = items[index];
      if (item.tokens > kFewQueries) {
        attend_chunk(op, item, head);
      } else if (head % together == 0) {
        attend_few(op, item, head, together);
      }
    }
  }
}

}  // namespace partita::cpu
