#pragma once

#include <tuple>
#include <utility>
#include <vector>

#include "partita/types.h"
#include "runtime/evaluation/token_statistics.h"
#include "runtime/generation/search.h"

// What an evaluation finds, before any metric is taken.
namespace partita {

struct RowResult {
  double loss = 0;             // summed over the row's labels
  bool has_last_word = false;  // each of its tokens was the likeliest
  std::vector<Generated> sequences;
  std::vector<float> log_probabilities;  // of the labels that count, if they are wanted
  TokenStatistics tokens;
};

// Each with its row's index.
using IndexedResults = std::vector<std::pair<int64_t, RowResult>>;

struct Evaluation {
  std::vector<RowResult> rows;  // in input order
  double seconds = 0;
  double capture_seconds = 0;  // part of `seconds`
  std::vector<Array> logits;   // by row, if they are kept
};

// For comm/packing.h.
inline auto fields(Generated& sequence) {
  return std::tie(sequence.tokens, sequence.state, sequence.score, sequence.log_probabilities);
}
inline auto fields(RowResult& row) {
  return std::tie(row.loss, row.has_last_word, row.sequences, row.log_probabilities, row.tokens);
}
inline auto fields(Array& array) { return std::tie(array.shape, array.values); }

}  // namespace partita
