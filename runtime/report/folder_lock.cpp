#include "runtime/report/folder_lock.h"

#include <dirent.h>
#include <sys/file.h>

#include <cerrno>
#include <map>
#include <thread>

#include "core/progress.h"

namespace partita {

std::optional<FolderLock> FolderLock::take(const std::filesystem::path& folder) {
  using namespace std::chrono_literals;
  constexpr int kTries = 30;  // a job that was just killed may need a moment to let go
  static std::map<std::filesystem::path, std::weak_ptr<DIR>> held;
  std::weak_ptr<DIR>& known = held[std::filesystem::canonical(folder)];
  if (std::shared_ptr<DIR> shared = known.lock()) return FolderLock(std::move(shared));
  DIR* const opened = opendir(folder.c_str());
  if (opened == nullptr) return FolderLock(nullptr);
  std::shared_ptr<DIR> handle(opened, closedir);
  for (int tries = 0; flock(dirfd(opened), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries) {
    if (tries == kTries) return std::nullopt;
    std::this_thread::sleep_for(100ms);
    note_progress();
  }
  known = handle;
  return FolderLock(std::move(handle));
}

}  // namespace partita
