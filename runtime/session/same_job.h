#pragma once

#include "comm/agreement.h"
#include "runtime/job/job.h"
#include "runtime/session/checked_job.h"

// What the ranks of a job must hold alike. Files are compared by content, so their paths may differ. The checks
// are collective, and throw a Refusal.
namespace partita {

// It must come before any other exchange, which another build may make differently.
void require_same_program(World& world);

void require_same_keys(World& world, const std::string& command, const Job& job);

// The same for a call of the library, whose keys need not have been checked.
void require_same_call(World& world, const std::string& call, const Json& arguments);
// After a user's code has run, in which some ranks may have made a call and others not.
void require_no_call(World& world);

void require_same_rows(World& world, const Dataset& data);

// The DeepSpeed config, the model's settings, its tokenizer, every row of data, and the weights: all of a small model
// or a sharded checkpoint, and a sample of every tensor of a large one.
void require_same_job(World& world, const Job& job, const CheckedJob& checked);

// Not collective. The keys, settings and rows that an evaluation's results depend on.
Facts facts_of_evaluation(const Job& job, const ModelFolder& folder, const EvalSet& set);

}  // namespace partita
