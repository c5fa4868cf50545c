#pragma once

#include "io/layered_settings.h"
#include "runtime/report/output_folder.h"
#include "runtime/session/checked_job.h"
#include "runtime/session/loaded_model.h"

namespace partita {

// The job's keys, and the files that it reads. No key counts as read for this.
OutputJob describe_job(const std::string& command, const LayeredSettings& job);
// The same, with its DeepSpeed config in full, and the values that defaults, "auto" and the model's own settings came
// to.
OutputJob describe_job(const std::string& command, const LayeredSettings& job, const CheckedJob& checked,
                       const LoadedModel& model, int ranks);

}  // namespace partita
