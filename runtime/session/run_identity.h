#pragma once

#include <string>
#include <vector>

#include "runtime/session/checked_job.h"

namespace partita {

// What makes a training run the run that it is: its model, its rows and what shapes their order. Every checkpoint
// holds it, so that a job which resumes another run than the user means is found out.
struct RunIdentity {
  // Reads a few values of each of the model's tensors. Throws InputError if the job resumes another model's run.
  RunIdentity(const CheckedJob& checked, int ranks);

  Json saved;
  // From the resumed checkpoint's. Each is a clause, such as "seed is 1, not the checkpoint's 42".
  std::vector<std::string> differences;
};

}  // namespace partita
