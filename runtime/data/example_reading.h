#pragma once

#include "runtime/data/dataset.h"
#include "runtime/data/shared_reading.h"

namespace partita {

// Reads the first `most` rows as examples whose labels are not yet aligned, and notes in `facts` what it finds. `joins`
// says that they will be cut into blocks. `settings` is as RowTasks takes it. A rank that keeps none has no `writer`.
void read_examples(const DataKeys& keys, const RowSource& source, const RowNeeds& needs, int64_t most, bool joins,
                   ReadingTeam& team, const Checksum& settings, DataFacts& facts, ExampleWriter* writer);

}  // namespace partita
