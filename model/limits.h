#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace partita {

using TokenIds = std::vector<int32_t>;

// A label that is not scored.
constexpr int32_t kIgnoredLabel = -100;

constexpr int64_t kLongestRow = int64_t{1} << 20;  // whatever the model says
// A model may have rows this long even beyond its context length, and no default length is greater.
constexpr int64_t kUsualRow = 32768;
constexpr int64_t kLargestBatch = 65535;

// An MLP takes whole sequences in chunks of at most this many tokens. They decide how its weights' gradients are
// summed, so they never depend on memory.
constexpr int64_t kChunkTokens = 16384;

// The KV cache is handed out in pages of this many slots. A slot holds one token's keys and values.
constexpr int64_t kPageSlots = 16;

// Enough for every row's window beside a step's new tokens. A row's prompt and its own tokens each begin and end
// within a page.
constexpr int64_t slots_for_windows(int64_t window, int64_t rows, int64_t step_tokens) {
  return kPageSlots * (rows * (window / kPageSlots + 6) + step_tokens / kPageSlots);
}

// Upper bounds on a set of batches. Sources are an encoder's inputs, and targets are the decoder's where labels are
// scored.
struct BatchLimits {
  int64_t sequences = 0;
  int64_t source_tokens = 0;  // summed over a batch, like the next
  int64_t target_tokens = 0;
  int64_t longest = 0;  // positions in one sequence, generated ones included

  // For generation.
  int64_t decode_rows = 0;   // beams and samples in flight
  int64_t decode_steps = 0;  // of one of them
  int64_t step_tokens = 0;   // one for each of those rows, and chunks of prompts
  int64_t cache_slots = 0;
  bool caches_features = false;  // as contrastive search needs

  // For rows that share their prompts: the target tokens that they would have if each had its own.
  int64_t unshared_tokens = 0;

  bool operator==(const BatchLimits&) const = default;
};

// The least limits that hold every batch of both.
constexpr BatchLimits covering(const BatchLimits& one, const BatchLimits& other) {
  return {std::max(one.sequences, other.sequences),         std::max(one.source_tokens, other.source_tokens),
          std::max(one.target_tokens, other.target_tokens), std::max(one.longest, other.longest),
          std::max(one.decode_rows, other.decode_rows),     std::max(one.decode_steps, other.decode_steps),
          std::max(one.step_tokens, other.step_tokens),     std::max(one.cache_slots, other.cache_slots),
          one.caches_features || other.caches_features,     std::max(one.unshared_tokens, other.unshared_tokens)};
}

}  // namespace partita
