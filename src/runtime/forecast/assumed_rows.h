#pragma once

#include "runtime/job/task.h"

namespace partita {

// Gives a sketched task rows of the greatest lengths that its job allows, enough for a step on `ranks`. Returns a
// sentence that says which lengths those are.
std::string assume_training_rows(const LayeredSettings& job, Task& task, int ranks);
std::string assume_evaluation_rows(const LayeredSettings& job, Task& task);

}  // namespace partita
