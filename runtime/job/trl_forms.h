#pragma once

#include <filesystem>

#include "io/settings.h"
#include "runtime/job/training_method.h"

// What TRL's config files and argument objects write in other forms than a flat key. Both may throw InputError.
namespace partita {

// The file's keys. Its `env` block is not among them: those variables are set in this process.
Settings read_job_file(const std::filesystem::path& path);

// Moves those of model_init_kwargs that have a key of their own to that key. Under grpo, so it does those of
// generation_kwargs. Where max_length cuts rows, a null is a value of it, and becomes the word None.
Settings with_flat_keys(const Settings& layer, const TrainingMethod& method);

}  // namespace partita
