#pragma once

#include <filesystem>
#include <memory>

#include "io/checkpoint/sharded_checkpoint.h"
#include "io/layered_settings.h"

// Which checkpoint a training job carries on from.
namespace partita {

std::filesystem::path output_folder(const LayeredSettings& job);

// The one that an earlier try of this job saved, or else the one that resume_from_checkpoint names; null if there is
// neither. It may throw InputError.
std::unique_ptr<ShardedCheckpoint> checkpoint_to_resume(const LayeredSettings& job);
// Whether the job leaves the choice of that checkpoint to Partita.
bool resumes_latest(const LayeredSettings& job);

}  // namespace partita
