#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "model/limits.h"

namespace partita {

// Rows that share their starts still have keys and values for all their tokens. A pass has room for so many times the
// tokens that it computes.
constexpr int64_t kMostCopies = 4;

// One rank's rows for a pass, a value for each in every list. It may be empty.
struct MicroBatch {
  std::vector<TokenIds> sources;  // the encoder's inputs
  std::vector<TokenIds> inputs;   // the decoder's
  std::vector<TokenIds> labels;
  std::vector<uint64_t> dropout_streams;  // empty for a pass without dropout
  uint64_t layer_stream = 0;              // with dropout, decides which blocks are skipped
  float temperature = 1;                  // divides the logits
  bool is_sampled = false;                // all rows, or none
  // Neighbouring rows with the same prompt then compute it once, and keep their bits. Never with dropout.
  bool shares_prompts = false;
  // The same for any common start, with its labels. It is only for scoring with a decoder-only model.
  bool shares_starts = false;
};

// How many of its first inputs a row has in common with another, each with the same label. One is always left.
inline int64_t common_start(const TokenIds& inputs, const TokenIds& labels, const TokenIds& other_inputs,
                            const TokenIds& other_labels) {
  return std::min({std::ranges::mismatch(inputs, other_inputs).in1 - inputs.begin(),
                   std::ranges::mismatch(labels, other_labels).in1 - labels.begin(),
                   std::max<int64_t>(std::ssize(inputs) - 1, 0)});
}

// What rows can share: the source, or without an encoder, the inputs that come before the first label.
inline std::span<const int32_t> sharable_prompt(const TokenIds& source, const TokenIds& inputs,
                                                const TokenIds& labels) {
  if (!source.empty()) return source;
  const auto first_label = std::ranges::find_if(labels, [](int32_t label) { return label != kIgnoredLabel; });
  return std::span(inputs).first(first_label - labels.begin());
}

}  // namespace partita
