#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace partita {

using TokenIds = std::vector<int32_t>;

// A label that is not scored.
constexpr int32_t kIgnoredLabel = -100;

// Together they keep every offset into a batch within 32 bits.
constexpr int64_t kLongestRow = 32768;
constexpr int64_t kLargestBatch = 65535;

// Upper bounds on a set of batches. A prompt is what the model prefills: the encoder's input, if it has an encoder.
// Targets are the decoder's inputs where labels are scored.
struct BatchLimits {
  int64_t sequences = 0;
  int64_t prompt_tokens = 0;  // summed over a batch, like the next
  int64_t target_tokens = 0;
  int64_t longest = 0;      // positions in one sequence, generated ones included
  int64_t decode_rows = 0;  // one for each beam or sample of each prompt
  int64_t decode_steps = 0;

  bool operator==(const BatchLimits&) const = default;
};

// The least limits that hold every batch of both.
constexpr BatchLimits covering(const BatchLimits& one, const BatchLimits& other) {
  return {std::max(one.sequences, other.sequences),         std::max(one.prompt_tokens, other.prompt_tokens),
          std::max(one.target_tokens, other.target_tokens), std::max(one.longest, other.longest),
          std::max(one.decode_rows, other.decode_rows),     std::max(one.decode_steps, other.decode_steps)};
}

}  // namespace partita
