#pragma once

#include "comm/world.h"
#include "runtime/session/checked_job.h"

namespace partita {

// The job's keys as a callback reads them in transformers' TrainingArguments: without secrets, with switches as
// booleans, and with the values that training takes from defaults or from the DeepSpeed config.
Json resolved_keys(const Job& job, const CheckedJob& checked, const Placement& placement);
// Those of them that are training's.
Json resolved_training_keys(const TrainingSettings& training);

}  // namespace partita
