#pragma once

#include <memory>

#include "partita/trainer.h"
#include "runtime/job/job.h"

// The layers of keys that a Trainer and its calls read. They may throw InputError.
namespace partita {

// The arguments, then the job file, then what `partita launch` was given.
std::unique_ptr<const Job> job_of_trainer(const TrainerOptions& options);

// A call's `keys`, as a layer to lay over a job's.
Settings layer_of_call(const std::string& call, const Json& keys, const TrainingMethod& method);

std::unique_ptr<const Job> laid_over(Settings layer, const Job& below);

// Those of a Trainer's keys that no later call could apply either.
std::vector<std::string> without_effect_in_any_call(const Job& job);
// Those of a call's own `keys` that have no effect on it.
std::vector<std::string> without_effect_in_call(const Job& job, const Json& keys, const JobFacts& facts);

}  // namespace partita
