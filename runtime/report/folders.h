#pragma once

#include <filesystem>
#include <optional>

#include "comm/world.h"
#include "runtime/job/keys/rank_keys.h"
#include "runtime/report/output_folder.h"

// The folders that a run writes in. All are collective.
namespace partita {

// As OutputFolder::begin_results, and tells the user if the results go to a subfolder.
std::filesystem::path begin_results_in(World& world, OutputFolder& folder);

// The same, for a job whose one result is the file `name` in `path`. Returns the folder that it goes to.
std::filesystem::path begin_one_result(World& world, const std::filesystem::path& path, OutputJob job,
                                       const std::string& name, std::optional<OutputFolder>& folder);

// Opens rank-N.log in enable_each_rank_log's folder or, for several ranks, in `output_dir`. A host that does not share
// the folder makes its own.
void open_rank_logs(World& world, const RankKeys& keys, const std::optional<std::filesystem::path>& output_dir);

}  // namespace partita
