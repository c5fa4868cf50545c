#pragma once

#include <filesystem>
#include <fstream>
#include <vector>

#include "io/json.h"

namespace partita {

// log.jsonl. Each line is whole on disk once it is added.
class TrainingLog {
 public:
  // Replaces the file by one with `kept`: the lines of a run that is resumed in place, up to its checkpoint.
  TrainingLog(std::filesystem::path path, const std::vector<Json>& kept);

  static std::vector<Json> read(const std::filesystem::path& path);

  void add(const Json& line);
  std::vector<Json> read() const { return read(path_); }

 private:
  std::filesystem::path path_;
  std::ofstream file_;
  std::vector<Json> last_kept_;  // the lines of the last step that was kept
};

}  // namespace partita
