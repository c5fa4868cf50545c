#pragma once

#include <filesystem>

#include "runtime/job/task.h"

// Keeps the checkpoints of two runs from mixing in one output folder.
namespace partita {

// The output folder that a checkpoint lies in.
std::filesystem::path folder_above(const ShardedCheckpoint& checkpoint);
bool resumes_in_place(const Task& task, const std::filesystem::path& output_dir);

// Refuses a folder that holds another run's checkpoints, unless overwrite_output_dir allows their removal.
void check_output_folder(const LayeredSettings& job, const Task& task, const std::filesystem::path& output_dir);
void remove_checkpoints(const std::filesystem::path& output_dir);

}  // namespace partita
