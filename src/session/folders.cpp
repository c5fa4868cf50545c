#include "session/folders.h"

#include <dirent.h>
#include <sys/file.h>

#include <cerrno>
#include <map>
#include <thread>

#include "comm/rank_log.h"
#include "io/files.h"
#include "session/notices.h"

namespace partita {

namespace fs = std::filesystem;

void prepare_output(World& world, const fs::path& folder) {
  check_together(world, [&] {
    if (!world.is_root()) return;
    try {
      fs::create_directories(folder);
      write_file_atomically(folder / ".partita-probe", "");
      fs::remove(folder / ".partita-probe");
    } catch (const fs::filesystem_error& error) {
      throw InputError("cannot create output_dir {}: {}; choose another", folder.string(), error.code().message());
    } catch (const Error& error) {
      throw InputError("{}; choose another output_dir", error.what());
    }
  });
}

std::shared_ptr<void> lock_output(World& world, const fs::path& folder) {
  using namespace std::chrono_literals;
  static std::map<fs::path, std::weak_ptr<DIR>> held;  // a script's Trainers share theirs
  std::shared_ptr<DIR> lock;
  check_together(world, [&] {
    if (!world.is_root()) return;
    std::weak_ptr<DIR>& known = held[fs::canonical(folder)];
    lock = known.lock();
    DIR* const opened = lock ? nullptr : opendir(folder.c_str());
    if (opened == nullptr) return;
    known = lock = {opened, closedir};
    // A job that was just killed may need a moment to let go.
    for (int tries = 0; flock(dirfd(opened), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries) {
      if (tries == 30)
        throw InputError("another job is training into {}; end it, or choose another output_dir", folder.string());
      std::this_thread::sleep_for(100ms);
    }
  });
  return lock;
}

void open_rank_logs(World& world, const LayeredSettings& job, const std::optional<fs::path>& output_dir) {
  const auto open_in = [&](const fs::path& folder) {
    std::error_code ignored;
    fs::create_directories(folder, ignored);
    open_rank_log(folder / fmt::format("rank-{}.log", world.placement().rank));
  };
  std::string failure;
  check_together(world, [&] {
    const Setting chosen = job["enable_each_rank_log"];
    const bool is_chosen = chosen && !plain_value(chosen.value()).is_null();
    const std::optional<fs::path> folder = is_chosen ? fs::path(*chosen.text()) : output_dir;
    try {
      if (folder && (is_chosen || world.placement().size > 1)) open_in(*folder);
    } catch (const InputError& error) {
      if (is_chosen) chosen.refuse(fmt::format("it must be a folder for the logs: {}", error.what()));
      failure = fmt::format("{} keeps no log: {}", name_rank(world.placement()), error.what());
    }
  });
  for (const std::string& each : world.all_gather(failure)) {
    if (!each.empty() && world.is_root()) return print_note(each);
  }
}

}  // namespace partita
