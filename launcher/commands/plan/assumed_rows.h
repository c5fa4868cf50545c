#pragma once

#include "runtime/session/checked_job.h"

namespace partita {

// Gives a job whose data is not read rows of the greatest lengths that its keys allow, enough for a step on `ranks`.
// Returns a sentence that says which lengths those are.
std::string assume_training_rows(const Job& job, CheckedJob& checked, int ranks);
std::string assume_evaluation_rows(const Job& job, CheckedJob& checked, int ranks);

}  // namespace partita
