#include "runtime/training/training_log.h"

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "io/files.h"

namespace partita {

TrainingLog::TrainingLog(const std::filesystem::path& folder, std::optional<int64_t> kept_step)
    : path_(folder / "log.jsonl") {
  std::string kept;
  std::ifstream old(path_);
  for (std::string line; kept_step && std::getline(old, line);) {
    // A kill may have cut the last line short.
    const Json fields = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (fields.is_object() && fields.value("step", Json()) <= *kept_step) kept += line + "\n";
  }
  write_file_atomically(path_, kept);
  file_.open(path_, std::ios::app);
}

void TrainingLog::add(const Json& line) {
  file_ << line.dump() << '\n' << std::flush;
  if (!file_) throw Error("cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace partita
