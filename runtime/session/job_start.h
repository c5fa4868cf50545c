#pragma once

#include "runtime/report/notices.h"
#include "runtime/session/checked_job.h"
#include "runtime/session/loaded_model.h"

// What every command that runs a model does once its job is checked. Both are collective.
namespace partita {

// Makes sure that the ranks hold the same job, cuts its batches, and plans for it. It loads no weights yet, though it
// reads an adapter's base and a reference for their digests. It throws a Refusal if the job does not fit. `replaced` is
// as for a LoadedModel.
std::unique_ptr<LoadedModel> load_model(World& world, const Job& job, std::optional<int> gpu, CheckedJob& checked,
                                        const LoadedModel* replaced = nullptr);

// Tells the user how the job's model, rows and plan came out, where that may surprise.
void add_job_notices(World& world, const CheckedJob& checked, const LoadedModel& model, Notices& notices);

}  // namespace partita
