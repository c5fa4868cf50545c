#pragma once

#include "runtime/job/config_section.h"
#include "runtime/job/job.h"
#include "runtime/job/training_settings.h"

namespace partita {

// Sets the learning rate, and how long training lasts: a scheduler in the config may say that too.
void read_schedule(const Job& job, const ConfigSection& config, TrainingSettings& settings);

}  // namespace partita
