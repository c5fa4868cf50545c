#pragma once

#include <filesystem>

#include "runtime/job/task.h"

namespace partita {

// Sets the task's model and weights from a Hugging Face folder or a sharded checkpoint, and reads no more of the
// weights than it must. `vocabulary` may be more than is stored.
void open_weights(const std::filesystem::path& folder, const Settings& config, int64_t vocabulary, Task& task);
void open_weights(std::unique_ptr<ShardedCheckpoint> files, const Settings& config, int64_t vocabulary, Task& task);

// The sharded checkpoint that resume_from_checkpoint names, or null.
std::unique_ptr<ShardedCheckpoint> checkpoint_to_resume(const LayeredSettings& job);
// Whether the job leaves the choice of that checkpoint to Partita.
bool resumes_latest(const LayeredSettings& job);

}  // namespace partita
