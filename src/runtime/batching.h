#pragma once

#include <vector>

#include "model/workspace.h"
#include "runtime/job/task.h"

namespace partita {

// Indices of examples.
using Batch = std::vector<int64_t>;

// Cuts batches from the examples sorted by length, longest first, and then by content. A batch is therefore the
// same, and so is its rounding, for any file order and any number of ranks.
std::vector<Batch> make_batches(const std::vector<Example>& examples, int64_t batch_size);

BatchLimits limits_of(const Task& task, const std::vector<Batch>& batches);

}  // namespace partita
