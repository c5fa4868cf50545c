#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "comm/world.h"
#include "io/layered_settings.h"

// The folders that a run writes in. All are collective.
namespace partita {

// Refuses a folder that cannot be written: better to learn now than after the work.
void prepare_output(World& world, const std::filesystem::path& folder);

// Keeps other processes from training into the folder while the result lives, where the file system has locks.
std::shared_ptr<void> lock_output(World& world, const std::filesystem::path& folder);

// Opens rank-N.log in enable_each_rank_log's folder or, for several ranks, in `output_dir`. A host that does not share
// the folder makes its own.
void open_rank_logs(World& world, const LayeredSettings& job, const std::optional<std::filesystem::path>& output_dir);

}  // namespace partita
