#pragma once

#include <span>
#include <vector>

#include "model/step_batch.h"

// Cuts a step's attention into the items of an AttentionWork. It touches no device, and never changes a result.
namespace partita {

// Neighbouring tokens of a step that find their keys through one row of a table.
struct TokenRun {
  int32_t tokens = 1;
  int32_t table_row = 0;
  int32_t position = 0;     // of the first; in self-attention, the others follow it
  int32_t source_keys = 0;  // in cross-attention, and otherwise 0
  int32_t shared_keys = 0;  // how many of its first keys lie in the same slots as those of the run before
};

struct DivisionLimits {
  int32_t item_tokens = 0;
  int64_t parallel_items = 0;  // that fill the device; 0 if no token's keys may be split
  int64_t partials = 0;
};

struct AttentionDivision {
  std::vector<AttentionItem> items;     // the longest first
  std::vector<int32_t> first_partials;  // for each of the tokens that could be split, and then the end
  AttentionShape shape;
};

// `runs` cover the tokens in order. Those of the first `sampled` tokens may be split: to spread long rows over the
// device, and to read a prefix once for all the rows that share it.
AttentionDivision divide_attention(std::span<const TokenRun> runs, int64_t sampled, const DivisionLimits& limits);

}  // namespace partita
