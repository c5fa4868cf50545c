#pragma once

#include "io/layered_settings.h"
#include "partita/trainer.h"

// The layers of keys that a Trainer and its calls read. They may throw InputError.
namespace partita {

// The arguments, then the job file, then what `partita launch` was given.
std::vector<Settings> layers_of(const TrainerOptions& options);

// `keys`, checked, as a layer to lay over a job's.
Settings layer_of_call(const std::string& call, const Json& keys);

LayeredSettings laid_over(Settings layer, const std::vector<Settings>& below);

// Those of the job's unread keys that no later call could apply either.
std::vector<std::string> never_read(const LayeredSettings& job);
// Those of the top layer.
std::vector<std::string> unread_in_call(const LayeredSettings& job, const Json& keys);

}  // namespace partita
