#pragma once

#include <vector>

#include "runtime/data/example.h"
#include "runtime/job/generation_settings.h"

namespace partita {

// Cuts batches from the examples sorted by length, longest first, and then by content. A batch is therefore the
// same, and so is its rounding, for any file order and any number of ranks.
std::vector<RowIndices> make_batches(const std::vector<Example>& examples, int64_t batch_size);

// `generation` is null if nothing is generated.
BatchLimits limits_of(const std::vector<Example>& examples, const std::vector<RowIndices>& batches,
                      const GenerationSettings* generation);

}  // namespace partita
