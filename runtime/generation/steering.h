#pragma once

#include "kernels/kernels.h"
#include "partita/types.h"
#include "runtime/generation/search.h"

// A user's own logits processor and stopping criterion, which run on the host between the parts of a search's step.
namespace partita {

// The parts that need nothing from the host, and so run with the model's decode step.
SearchParts parts_with_decode(const Steering& steering);

// Runs the rest of the step. `batch` holds the index of each of the search's examples.
void finish_step(const Steering& steering, std::span<const int64_t> batch, Search& search, Kernels& kernels);

}  // namespace partita
