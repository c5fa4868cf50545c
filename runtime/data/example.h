#pragma once

#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "model/limits.h"

namespace partita {

// One row of a data set, as token ids.
struct Example {
  TokenIds source;  // the encoder's input, or the prompt; empty only if nothing reads it
  // What the loss feeds the decoder, and the token that should follow each input.
  TokenIds inputs;
  TokenIds labels;
  int32_t first_label = kIgnoredLabel;  // of a decoder-only model: no input comes before it
  TokenIds all_inputs;                  // with those that no label follows; only where logits are kept
  int64_t last_word_start = 0;          // among the labels, if a metric needs it
  int64_t last_word_end = 0;

  int64_t min_new_tokens = 0;
  int64_t max_new_tokens = 0;
  uint64_t random_stream = 0;
  std::optional<int64_t> source_index;  // for messages; it counts the rows that were skipped too
  int64_t length = 0;                   // of a training row, with the tokens that no label follows
  bool is_sampled = false;              // its labels were decoded
  bool joins_pack = false;              // of the example before it

  std::vector<float> token_weights;  // beside the labels, if a script gives them

  // As the file has them, before any prefix or cut; absent for a row of ids without a tokenizer.
  std::optional<std::string> input;
  std::vector<std::string> references;
};

// What a data set's rows are: labelled ones, DPO's pairs, or GRPO's prompts. A pair is a pack of the chosen example and
// then the rejected one.
enum class DataKind { plain, pairs, prompts };

// Indices of examples.
using RowIndices = std::vector<int64_t>;

inline RowIndices first_rows(int64_t count) {
  RowIndices rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

inline RowIndices all_rows(const std::vector<Example>& examples) { return first_rows(std::ssize(examples)); }

// Those that the loss feeds the model.
inline int64_t count_tokens(const Example& example) { return std::ssize(example.source) + std::ssize(example.inputs); }

}  // namespace partita
