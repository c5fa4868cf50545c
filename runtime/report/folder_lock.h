#pragma once

#include <filesystem>
#include <memory>
#include <optional>

namespace partita {

// An flock on a folder. While any copy lives, no other process can lock the folder, where the file system has locks.
// The holders within one process, such as a script's Trainers, share theirs.
class FolderLock {
 public:
  // None if another process still holds it after a few seconds. The folder must exist.
  static std::optional<FolderLock> take(const std::filesystem::path& folder);

 private:
  explicit FolderLock(std::shared_ptr<void> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<void> handle_;
};

}  // namespace partita
