#pragma once

#include "runtime/data/dataset.h"

// What happens to examples once all are read. Each step goes from one store to the next, and holds few examples at a
// time.
namespace partita {

using MakeWriter = std::function<std::unique_ptr<ExampleWriter>()>;

// As transformers' language-modelling example: all rows end to end, less what is left over, in at most `most` blocks.
void cut_into_blocks(StoredDataset& data, int64_t size, int64_t most, const MakeWriter& make_writer);

// Shuffles, drops, divides and packs them as TRL does. Returns the order in which they then stand.
RowIndices prepare_as_trl(StoredDataset& data, const SftSettings& sft, bool trains, const MakeWriter& make_writer);

// Puts them in `order`, aligns their labels, and takes their checksums. `name` is the source's.
void finish_examples(StoredDataset& data, const RowIndices& order, const RowNeeds& needs, const std::string& name,
                     const MakeWriter& make_writer);

}  // namespace partita
