#pragma once

#include "runtime/job/job.h"
#include "runtime/report/output_folder.h"
#include "runtime/session/checked_job.h"
#include "runtime/session/loaded_model.h"

namespace partita {

// The job's keys, and the files that it reads.
OutputJob describe_job(const std::string& command, const Job& job);
// The same, with its DeepSpeed config in full, and the values that defaults, "auto" and the model's own settings came
// to.
OutputJob describe_job(const std::string& command, const Job& job, const CheckedJob& checked, const LoadedModel& model,
                       int ranks);

}  // namespace partita
