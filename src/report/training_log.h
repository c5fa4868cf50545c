#pragma once

#include <filesystem>
#include <fstream>
#include <optional>

#include "io/json.h"

namespace partita {

// log.jsonl. Each line is whole on disk once it is added.
class TrainingLog {
 public:
  // Keeps the folder's lines up to `kept_step`, from which a run resumes in place, and otherwise starts afresh.
  TrainingLog(const std::filesystem::path& folder, std::optional<int64_t> kept_step);

  void add(const Json& line);
  std::vector<Json> read() const;

 private:
  std::filesystem::path path_;
  std::ofstream file_;
  std::vector<Json> last_kept_;  // the lines of the kept step
};

}  // namespace partita
