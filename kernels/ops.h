#pragma once

#include <algorithm>
#include <cstdint>

#include "core/dropout.h"
#include "core/logit_ops.h"
#include "core/weight_ops.h"

// The model's operations that read no sharded weight. T is the model's type. Sequences are packed end to end.
namespace partita {

struct NormOp {
  Tensor input;  // fp32 or T [rows, width]
  Norm norm;
  Tensor output;               // T [rows, width]; it may be the input
  bool updates_input = false;  // the result also replaces an fp32 input, unrounded
  Tensor kept_input;           // fp32 or bf16, or empty: gets a copy of the input, for backward
  bool accumulate = false;     // adds to an fp32 output
};

// output (+)= scale * dropout(input). Each is T or fp32, and they may be one tensor. Without dropout it converts or
// adds.
struct DropoutOp {
  Tensor input;
  Dropout dropout;
  Tensor output;
  bool accumulate = false;
  float scale = 1;
};

// What the ranks computed for this rank's rows, each from its own run of a weight's rows.
struct RankParts {
  Tensor values;          // fp32 [ranks * rank_rows, any]: rank r's result for row i is row r * rank_rows + i
  int64_t rank_rows = 0;  // at least this rank's rows
  int64_t run = 0;        // the weight's rows on each rank
};

// Finishes a LinearOp, whose matmul has its column c in column c % run of rank c / run's part.
struct JoinOp {
  RankParts parts;
  Tensor bias;  // as in LinearOp, like the rest
  Tensor output;
  Activation activation = Activation::none;
  bool gated = false;
  bool accumulate = false;
  LowRank low_rank;
};

// Finishes an EmbedOp on a table of `table_rows`, whose row e was looked up by rank e / run.
struct PickOp {
  RankParts parts;
  int64_t table_rows = 0;
  EmbedOp embed;
};

// What positions add to each score, from at most one of two tables, and what joins the scores.
struct PositionBias {
  static constexpr int kLargestDistance = 1024;

  // table[bucket[clamp(key - query, -max_distance, max_distance) + max_distance], head]
  Tensor table;   // T [buckets, heads], or empty
  Tensor bucket;  // int32 [2 * max_distance + 1, 1]
  Tensor by_key;  // fp32 [heads, positions], or empty
  Tensor sinks;   // T [1, heads], or empty: one more score in each softmax, whose value is zero

  constexpr int max_distance() const { return static_cast<int>(bucket.rows / 2); }
};

// Sequence s has rows offsets[s] to offsets[s + 1].
struct Sequences {
  Tensor offsets;  // int32 [count + 1, 1]
  int64_t count = 0;
  int64_t longest = 0;
};

// Each is T [rows, heads.key_width()].
struct KeyValues {
  Tensor keys;
  Tensor values;

  // Of a matrix that holds keys beside values.
  static KeyValues halves(const Tensor& both) {
    return {both.slice_cols(0, both.cols / 2), both.slice_cols(both.cols / 2, both.cols / 2)};
  }
};

// Every query of a sequence attends to that sequence's keys, of which there is at least one.
struct AttentionOp {
  Heads heads;
  PositionBias bias;
  bool causal = false;  // a query sees no later key. A sequence may have fewer queries than keys: they are its last
  Sequences query_sequences;
  Sequences key_sequences;
  Tensor queries;  // T [query rows, heads.width()]
  KeyValues memory;
  Tensor output;  // as queries
  // For training.
  Dropout dropout;  // of the weights; its keys are the queries'
  Tensor log_sums;  // fp32 [query rows, heads.count], or empty: what backward needs of each softmax
};

struct AttentionBackwardOp {
  AttentionOp forward;  // as it ran, with its output and log_sums
  Tensor output_gradient;
  // T, and written whole: the keys of a sequence without queries get zeros.
  Tensor query_gradient;
  KeyValues memory_gradient;
  Tensor bias_gradient;  // fp32 [buckets, heads], added to; empty without a table
  Tensor scratch;        // fp32, dense, of at least scratch_size
  Tensor sink_gradient;  // fp32 [1, heads], added to, or empty

  // In values, for at most `sequences` with `query_rows` queries in all.
  static int64_t scratch_size(const Heads& heads, int max_distance, int64_t sequences, int64_t query_rows);
};

// One piece of a CachedAttentionOp: some neighbouring tokens, and a run of keys that lie in the same slots for them
// all.
struct alignas(16) AttentionItem {
  static constexpr int32_t kWhole = -1;

  int32_t first_token = 0;
  int32_t tokens = 0;
  int32_t least_position = 0;  // of those tokens
  int32_t greatest_position = 0;
  int32_t table_row = 0;
  int32_t first_key = 0;
  int32_t end_key = 0;
  int32_t part = kWhole;  // which of each token's partial results it gives, unless it covers all their keys

  bool operator==(const AttentionItem&) const = default;
};

// How a step's attention is divided, which never changes a bit of the result. A GPU sums each segment of keys by
// itself, and then merges the segments in order. So a token's keys may be divided between items at the start of any
// segment: its first item may cover several segments, and each later one covers one.
struct AttentionWork {
  static constexpr int kSegmentKeys = 512;
  // A GPU's block has this many queries: those of an item's tokens, for heads that share their keys.
  static constexpr int kBlockQueries = 64;

  // A block holds one head's table of biases.
  static constexpr int heads_in_block(const Heads& heads, bool has_table) {
    return has_table ? 1 : heads.group < kBlockQueries ? heads.group : kBlockQueries;
  }
  static constexpr int blocks_for_item(const Heads& heads, bool has_table) {
    return heads.count / heads.group * ((heads.group - 1) / heads_in_block(heads, has_table) + 1);
  }
  // For each head, a partial result is its sums, then its largest score, and then the total of its weights.
  static constexpr int64_t partial_width(const Heads& heads) { return heads.count * int64_t{heads.size + 2}; }

  // These three are read on the device, so that a captured step can be replayed with other items.
  Tensor items;           // an AttentionItem a row. The number of rows only guides the launch
  Tensor item_count;      // int32 [1, 1]
  Tensor first_partials;  // int32 [tokens + 1, 1], for the first tokens: where each one's partial results start. Empty
                          // if none has any
  Tensor partials;        // fp32 [any, partial_width]

  // Summed over the items, for estimates of time.
  int64_t keys_read = 0;
  int64_t scores = 0;

  bool has_beams = false;  // then neighbouring items read mostly the same slots; it only guides the launch
};

// Attention to keys and values in the KV cache. It gives each token the same bits as an AttentionOp would. Tokens that
// no item names are left alone.
struct CachedAttentionOp {
  Heads heads;
  PositionBias bias;
  bool causal = false;
  Tensor queries;    // T [tokens, heads.width()]
  Tensor positions;  // int32 [tokens, 1]
  Tensor output;     // as queries
  Tensor cache;      // T [slots, keys beside values]
  Tensor table;      // int32 [any, positions]: the slot of each of a sequence's keys
  AttentionWork work;
  // T [tokens, keys beside values], or empty. If no token attends to another of the step, the operation can take each
  // one's own key from here, and store it in the cache.
  Tensor fresh;
  bool is_cache_settled = false;  // no operation has written to it since the work was written
};

// target[slots[i]] = source[i]. Both are T.
struct StoreOp {
  Tensor source;
  Tensor slots;  // int32 [rows, 1]
  Tensor target;
};

// target[i] = the sum of source[rows[j]], for j from offsets[i] up to offsets[i + 1], in that order. Both are T, and
// no sum is empty.
struct GatherOp {
  Tensor source;
  Tensor rows;     // int32 [any, 1]
  Tensor offsets;  // int32 [target rows + 1, 1]. Empty if each of the target's rows has one term
  Tensor target;
};

// A copy of 32-bit words. Either side may be in the device's memory or in pinned host memory.
struct WordCopy {
  static constexpr int64_t kMostWords = 256;

  const int32_t* source = nullptr;
  int32_t* target = nullptr;
  int32_t count = 0;
  bool is_from_host = false;  // the source is then ready when the copy is enqueued
};

}  // namespace partita
