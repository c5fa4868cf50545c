#pragma once

#include <filesystem>

#include "io/layered_settings.h"
#include "model/spec.h"
#include "model/workspace.h"

namespace partita {

struct GenerationSettings {
  int64_t max_new_tokens = 0;
  int64_t min_new_tokens = 0;
  int32_t start_token = 0;
  TokenIds end_tokens;
};

// The settings that a checkpoint brings: the job's generation_config if it names one, else the folder's
// generation_config.json, else the model's `config`.
Settings stored_generation_settings(const LayeredSettings& job, const std::filesystem::path& folder,
                                    const Settings& config);

// The job's keys, laid over `stored`. A setting that is not implemented is refused, wherever it comes from.
GenerationSettings read_generation_settings(const LayeredSettings& job, const Settings& stored, const ModelSpec& spec);

}  // namespace partita
