#include "runtime/report/folders.h"

#include "comm/agreement.h"
#include "comm/rank_log.h"
#include "runtime/report/notices.h"

namespace partita {

namespace fs = std::filesystem;

fs::path begin_results_in(World& world, OutputFolder& folder) {
  fs::path place = folder.begin_results();
  if (place != folder.path() && world.is_root()) {
    print_note(
        fmt::format("{} holds another job's work, so these results go to {}", folder.path().string(), place.string()));
  }
  return place;
}

fs::path begin_one_result(World& world, const fs::path& path, OutputJob job, const std::string& name,
                          std::optional<OutputFolder>& folder) {
  job.only_result = name;
  return begin_results_in(world, folder.emplace(world, path, std::move(job)));
}

void open_rank_logs(World& world, const RankKeys& keys, const std::optional<fs::path>& output_dir) {
  const auto open_in = [&](const fs::path& folder) {
    std::error_code ignored;
    fs::create_directories(folder, ignored);
    open_rank_log(folder / fmt::format("rank-{}.log", world.placement().rank));
  };
  std::string failure;
  check_together(world, [&] {
    const TextKey& chosen = keys.enable_each_rank_log;
    const std::optional<fs::path> folder = chosen ? fs::path(chosen.value()) : output_dir;
    try {
      if (folder && (chosen || world.placement().size > 1)) open_in(*folder);
    } catch (const InputError& error) {
      if (chosen) chosen.refuse(fmt::format("it must be a folder for the logs: {}", error.what()));
      failure = fmt::format("{} keeps no log: {}", name_rank(world.placement()), error.what());
    }
  });
  for (const std::string& each : world.all_gather(failure)) {
    if (!each.empty() && world.is_root()) return print_note(each);
  }
}

}  // namespace partita
