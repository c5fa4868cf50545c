#pragma once

#include <vector>

#include "runtime/data/example.h"
#include "runtime/job/sft_settings.h"

// A pack is a run of examples that training orders, counts and deals as one row. Each stays a sequence of its own. An
// example that was not packed is a pack by itself.
namespace partita {

struct Pack {
  int64_t first = 0;
  int64_t size = 0;
};

std::vector<Pack> find_packs(const std::vector<Example>& examples);
// Among a step's `rows`, so that `first` is a place in those.
std::vector<Pack> find_packs(const std::vector<Example>& examples, const RowIndices& rows);
int64_t count_packs(const std::vector<Example>& examples);
int64_t tokens_in(const std::vector<Example>& examples, const Pack& pack, TokenIds Example::*part);

// These take examples whose labels are not yet aligned, and follow TRL's pack_dataset. The first makes pieces of at
// most a pack's length, if the strategy divides rows. The second does so too, and then orders and marks them as packs.
void divide_rows(std::vector<Example>& examples, const Packing& packing);
void pack_rows(std::vector<Example>& examples, const Packing& packing);

void shuffle_packs(std::vector<Example>& examples, uint64_t stream);

// A permutation of 0 to `count` - 1.
RowIndices shuffled_indices(int64_t count, uint64_t stream);

}  // namespace partita
