#pragma once

#include "io/layered_settings.h"
#include "runtime/output/output_folder.h"
#include "session/resident_model.h"

namespace partita {

// The job's keys, and the files that it reads. No key counts as read for this.
OutputJob describe_job(const std::string& command, const LayeredSettings& job);
// The same, with its DeepSpeed config in full, and the values that defaults, "auto" and the model's own settings came
// to.
OutputJob describe_job(const std::string& command, const LayeredSettings& job, const ResidentModel& model, int ranks);

}  // namespace partita
