#pragma once

#include <algorithm>
#include <cstdint>

#include "core/dropout.h"
#include "core/weight_ops.h"

// The model's operations that read no sharded weight. T is the model's type. Sequences are packed end to end.
namespace partita {

struct NormOp {
  Tensor input;  // fp32 or bf16 [rows, width]
  Norm norm;
  Tensor output;               // T [rows, width]
  bool updates_input = false;  // the result also replaces an fp32 input, unrounded
  Tensor kept_input;           // fp32 or bf16, or empty: gets a copy of the input, for backward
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
};

// Finishes an EmbedOp on a table of `table_rows`, whose row e was looked up by rank e / run.
struct PickOp {
  RankParts parts;
  int64_t table_rows = 0;
  EmbedOp embed;
};

// What positions add to each score: at most one of two tables.
struct PositionBias {
  static constexpr int kLargestDistance = 1024;

  // table[bucket[clamp(key - query, -max_distance, max_distance) + max_distance], head]
  Tensor table;   // T [buckets, heads], or empty
  Tensor bucket;  // int32 [2 * max_distance + 1, 1]
  Tensor by_key;  // fp32 [heads, positions], or empty

  constexpr int max_distance() const { return static_cast<int>(bucket.rows / 2); }
};

struct Heads {
  static constexpr int kLargestSize = 256;

  int count = 0;
  int size = 0;
  float score_scale = 1;
  int group = 1;   // neighbouring query heads that share a head of keys and values
  int window = 0;  // a query sees at most this many keys, the last being its own; 0 for no limit

  constexpr int64_t width() const { return static_cast<int64_t>(count) * size; }
  constexpr int64_t key_width() const { return width() / group; }
  constexpr int first_key(int query) const { return window > 0 && query >= window ? query - window + 1 : 0; }
  bool operator==(const Heads&) const = default;
};

// Turns pairs of each head's first 2 * frequencies.cols values by position * frequency, in place.
struct RotaryOp {
  Heads heads;
  Tensor vectors;            // T [rows, heads.width() + heads.key_width()]: queries, then keys
  Tensor positions;          // int32 [rows, 1]
  Tensor frequencies;        // fp32 [1, pairs]
  bool interleaved = false;  // a pair is two neighbours, and not one value from each half
  float factor = 1;          // on the turned values
  // RMS norms over each head, applied first. They need every value to be turned.
  Norm query_norm;
  Norm key_norm;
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
  bool causal = false;  // query i sees keys 0 to i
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

  // In values, for at most `sequences` with `query_rows` queries in all.
  static int64_t scratch_size(const Heads& heads, int max_distance, int64_t sequences, int64_t query_rows);
};

// Attention in a decode step, with one query a row. Its keys are its prompt's, which rows may share, followed by its
// own; either part may be absent. Lengths are read on the device, so a captured step can be replayed.
struct DecodeAttentionOp {
  Heads heads;
  PositionBias bias;
  Tensor queries;  // T [rows, heads.width()]
  Tensor output;   // as queries

  KeyValues prompt;
  Tensor prompt_starts;   // int32 [rows, 1]; empty for no prompt
  Tensor prompt_lengths;  // the same

  Tensor positions;  // int32 [rows, 1], counting the prompt; empty for no keys of the row's own
  KeyValues fresh;   // [rows]: those of that position, which are also stored in the cache
  KeyValues cache;   // row r's own key i is at r * capacity + i
  int64_t capacity = 0;
  Tensor owners;  // int32 [rows, capacity]: the row that stored each earlier key; empty if each row stored its own

  // At least the keys of any row. A GPU divides the work by it, in blocks of kBlockBytes, and that decides the order of
  // the sums.
  int64_t most_keys = 0;

  static constexpr int64_t kBlockBytes = 32 << 10;

  // Of one head's keys and values.
  static constexpr int64_t bytes_read(const Heads& heads, DType dtype, int64_t keys) {
    return 2 * size_of(dtype) * heads.size * (heads.window > 0 ? std::min<int64_t>(keys, heads.window) : keys);
  }
  // Values of `most_keys` in one class divide the work alike, so one captured graph serves them all.
  static constexpr int64_t length_class(const Heads& heads, DType dtype, int64_t most_keys) {
    const int64_t bytes = bytes_read(heads, dtype, most_keys);
    return bytes / kBlockBytes + ceil_div(bytes, kBlockBytes);
  }
};

// A label's log-probability is label_logit - maximum - log(sum), once the whole vocabulary is folded in.
struct LogitSummary {
  float maximum;
  float sum;  // of exp(logit - maximum)
  float label_logit;
  float total;  // of the logits
};

// Folds one range of the vocabulary into each row's summary. The range from id 0 comes first, and starts it afresh.
struct FoldLogitsOp {
  Tensor logits;  // T or fp32 [rows, range]
  int64_t first_id = 0;
  Tensor labels;     // int32 [rows, 1]
  Tensor summaries;  // fp32 [rows, 4], a LogitSummary a row
};

}  // namespace partita
