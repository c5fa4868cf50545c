#pragma once

#include "runtime/data/dataset.h"
#include "runtime/data/shared_reading.h"

namespace partita {

// From rows to examples. With a team, it is collective as the team is, and it keeps the ids of large files for later
// runs.
StoredDataset load_dataset(const DataKeys& keys, const RowSource& source, const RowNeeds& needs,
                           ReadingTeam* team = nullptr);

}  // namespace partita
