#pragma once

#include "runtime/session/checked_job.h"
#include "runtime/session/loaded_model.h"

namespace partita {

// Collective. The job's first steps, with no log, evaluation or checkpoint. It needs a BackendUse.
std::vector<StepResult> take_training_steps(World& world, LoadedModel& model, const CheckedJob& checked, int64_t steps);

}  // namespace partita
