#pragma once

#include <cstdint>

#include "core/tensor.h"

// The operations that read no sharded weight. T is the model's type. Sequences are packed end to end.
namespace partita {

// Adds table[bucket[clamp(key - query, -max_distance, max_distance) + max_distance], head] to each score.
struct PositionBias {
  static constexpr int kLargestDistance = 1024;

  Tensor table;   // T [buckets, heads]; empty for no bias
  Tensor bucket;  // int32 [2 * max_distance + 1, 1]

  int max_distance() const { return static_cast<int>(bucket.rows / 2); }
};

struct Heads {
  static constexpr int kLargestSize = 256;

  int count = 0;
  int size = 0;
  float score_scale = 1;

  int64_t width() const { return static_cast<int64_t>(count) * size; }
};

// Sequence s has rows offsets[s] to offsets[s + 1].
struct Sequences {
  Tensor offsets;  // int32 [count + 1, 1]
  int64_t count = 0;
  int64_t longest = 0;
};

// Every query of a sequence attends to that sequence's keys, of which there is at least one.
struct AttentionOp {
  Heads heads;
  PositionBias bias;
  bool causal = false;  // query i sees keys 0 to i
  Sequences query_sequences;
  Sequences key_sequences;
  Tensor queries;  // T [query rows, heads.width()]
  Tensor keys;     // T [key rows, heads.width()]
  Tensor values;   // as keys
  Tensor output;   // as queries
};

// One query a row, placed at its last key. Lengths are read on the device, so a captured step can be replayed.
struct StepAttentionOp {
  Heads heads;
  PositionBias bias;
  Tensor key_starts;  // int32 [rows, 1]: each row's first row in `keys`
  Tensor key_counts;  // int32 [rows, 1]
  Tensor queries;     // T [rows, heads.width()]
  Tensor keys;        // T [any, heads.width()]
  Tensor values;      // as keys
  Tensor new_keys;    // as queries, or empty: stored as each row's last key before it attends
  Tensor new_values;  // as new_keys
  Tensor output;      // as queries
};

// A row's cross-entropy is maximum + log(sum) - label_logit, once the whole vocabulary is folded in.
struct LogitSummary {
  float maximum;
  float sum;  // of exp(logit - maximum)
  float label_logit;
};

// Folds one range of the vocabulary into each row's summary. The range from id 0 comes first, and starts it afresh.
struct FoldLogitsOp {
  Tensor logits;  // fp32 [rows, range]
  int64_t first_id = 0;
  Tensor labels;     // int32 [rows, 1]
  Tensor summaries;  // fp32 [rows, 3], a LogitSummary a row
};

enum class RowState : int32_t { running = 0, ended, full, not_finite };

// Appends each running row's likeliest token, the lowest id among equals.
struct GreedyOp {
  Tensor logits;      // fp32 [rows, vocabulary]
  Tensor end_tokens;  // int32 [any, 1]
  int min_new_tokens = 0;
  Tensor states;   // int32 [rows, 1], a RowState a row
  Tensor inputs;   // int32 [rows, 1]: the token to feed next
  Tensor lengths;  // int32 [rows, 1]: tokens fed, with that one; for a stopped row, tokens generated
  Tensor history;  // int32 [rows, max_new_tokens]
};

}  // namespace partita
