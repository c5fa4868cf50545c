#pragma once

#include "runtime/data/dataset.h"

namespace partita {

// The file that keeps one data set's examples for later runs, and that a host's ranks all map. It ends with a checksum
// of itself, and it is only ever replaced whole.
class IdCache {
 public:
  // None if the rows are few, do not come from files, or there is no cache folder. `settings` has all else that shapes
  // them. It reads the files, and may throw InputError.
  static std::optional<IdCache> of(const RowSource& source, const Checksum& settings);

  // Of the settings and the files' bytes, and so the same on every host.
  const std::string& identity() const { return identity_; }
  // Fills in what reading found. Returns false if the file is absent or damaged.
  bool open(StoredDataset& data) const;
  // Makes the folder, and clears it of old files. Returns why nothing can be written there, if so.
  std::optional<std::string> prepare() const;
  // A new name in that folder.
  std::filesystem::path scratch_path() const;
  // Throws Error if it cannot write, or if the rows' files have changed meanwhile.
  void save(StoredDataset& data) const;

 private:
  IdCache(const RowSource& source, const Checksum& settings, const std::filesystem::path& folder);
  std::string find_identity() const;

  std::vector<std::string> files_;
  Checksum settings_;
  std::string identity_;
  std::filesystem::path path_;
};

}  // namespace partita
