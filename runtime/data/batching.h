#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "runtime/data/example.h"

namespace partita {

// What scoring an example puts into a batch: its source or its targets, whichever is longer.
int64_t count_scored_tokens(const Example& example, bool has_encoder);

// By some measure of length. `sum(count)` is the most that so many examples, or packs, have together.
class LongestRows {
 public:
  LongestRows(const auto& rows, auto measure) : sums_(rows.size() + 1) {
    std::ranges::transform(rows, sums_.begin() + 1, measure);
    std::sort(sums_.begin() + 1, sums_.end(), std::greater<>());
    std::partial_sum(sums_.begin(), sums_.end(), sums_.begin());
  }

  int64_t sum(int64_t count) const { return sums_[std::min(count, std::ssize(sums_) - 1)]; }

 private:
  std::vector<int64_t> sums_;
};

// Cuts `rows` into batches, the longest first. A row with more than `most_tokens` is a batch of its own.
std::vector<RowIndices> make_batches(const std::vector<Example>& examples, RowIndices rows, bool has_encoder,
                                     int64_t most_rows, int64_t most_tokens);

// The same for a decoder-only model's rows whose common starts are computed once. Rows that start alike are neighbours.
std::vector<RowIndices> make_batches_by_start(const std::vector<Example>& examples, int64_t most_rows,
                                              int64_t most_tokens);

// One part of each of the batch's examples.
std::vector<TokenIds> tokens_of(const std::vector<Example>& examples, const RowIndices& batch, TokenIds Example::*part);

// All the examples, so that prompts with a common beginning are neighbours.
RowIndices in_order_of_prompts(const std::vector<Example>& examples);

}  // namespace partita
