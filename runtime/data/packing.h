#pragma once

#include <vector>

#include "runtime/data/example_store.h"
#include "runtime/job/sft_settings.h"

// A pack is a run of examples that training orders, counts and deals as one row. Each stays a sequence of its own. An
// example that was not packed is a pack by itself.
namespace partita {

struct Pack {
  int64_t first = 0;
  int64_t size = 0;
};

// The one that begins there.
Pack pack_at(Shapes examples, int64_t first);
void for_each_pack(Shapes examples, const auto& visit) {
  for (Pack pack; pack.first < std::ssize(examples); pack.first += pack.size)
    visit(pack = pack_at(examples, pack.first));
}
// Among a step's `rows`, so that `first` is a place in those.
std::vector<Pack> find_packs(const std::vector<Example>& examples, const RowIndices& rows);
int64_t count_packs(Shapes examples);
int64_t tokens_in(Shapes examples, const Pack& pack, int32_t ExampleShape::*part);
inline int64_t count_inputs(Shapes examples) {
  return tokens_in(examples, {0, std::ssize(examples)}, &ExampleShape::inputs);
}

// The runs of rows that TRL packs together, when it is to keep so many `parts` apart.
std::vector<Pack> groups_to_pack(int64_t rows, int64_t parts);
// These take such a group, whose labels are not yet aligned, and follow TRL's pack_dataset. The first makes pieces of
// at most a pack's length, if the strategy divides rows. The second does so too, and then orders and marks them as
// packs.
void divide_rows(std::vector<Example>& group, const Packing& packing);
void pack_rows(std::vector<Example>& group, const Packing& packing);

// The first example of each pack, in order or in that of `stream`.
RowIndices pack_starts(Shapes examples, std::optional<uint64_t> stream = {});
// The examples of the packs that begin at `starts`.
RowIndices members_of(Shapes examples, std::span<const int64_t> starts);

}  // namespace partita
