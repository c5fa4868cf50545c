#pragma once

#include <vector>

#include "runtime/data/example.h"

namespace partita {

// What scoring an example puts into a batch: its source or its targets, whichever is longer.
int64_t count_scored_tokens(const Example& example, bool has_encoder);

// Cuts `rows` into batches, the longest first. A row with more than `most_tokens` is a batch of its own.
std::vector<RowIndices> make_batches(const std::vector<Example>& examples, RowIndices rows, bool has_encoder,
                                     int64_t most_rows, int64_t most_tokens);

// One part of each of the batch's examples.
std::vector<TokenIds> tokens_of(const std::vector<Example>& examples, const RowIndices& batch, TokenIds Example::*part);

// All the examples, so that prompts with a common beginning are neighbours.
RowIndices in_order_of_prompts(const std::vector<Example>& examples);

}  // namespace partita
