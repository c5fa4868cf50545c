#pragma once

#include "runtime/job/config_section.h"
#include "runtime/job/keys/training_keys.h"
#include "runtime/job/training_settings.h"

namespace partita {

OptimizerSettings read_optimizer_settings(const OptimizerKeys& keys, const ConfigSection& config);

// The config's optimizer.params.
const ConfigSection& optimizer_parameters(const ConfigSection& config);

}  // namespace partita
