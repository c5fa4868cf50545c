#pragma once

#include <filesystem>
#include <memory>

#include "io/checkpoint/sharded_checkpoint.h"
#include "runtime/job/job.h"

// Which checkpoint a training job carries on from.
namespace partita {

// The one that an earlier try of this job saved, or else the one that resume_from_checkpoint names; null if there is
// neither. It may throw InputError.
std::unique_ptr<ShardedCheckpoint> checkpoint_to_resume(const Job& job);
// Whether the job leaves the choice of that checkpoint to Partita.
bool resumes_latest(const CheckpointKeys& keys);

}  // namespace partita
