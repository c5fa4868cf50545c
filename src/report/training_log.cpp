#include "report/training_log.h"

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "io/files.h"

namespace partita {

TrainingLog::TrainingLog(const std::filesystem::path& folder, std::optional<int64_t> kept_step)
    : path_(folder / "log.jsonl") {
  std::string kept;
  for (const Json& line : kept_step ? read() : std::vector<Json>()) {
    if (line.value("step", Json()) <= kept_step.value_or(0)) kept += line.dump() + "\n";
  }
  write_file_atomically(path_, kept);
  file_.open(path_, std::ios::app);
}

std::vector<Json> TrainingLog::read() const {
  std::vector<Json> lines;
  std::ifstream file(path_);
  for (std::string text; std::getline(file, text);) {
    // A kill may have cut the last line short.
    Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (line.is_object()) lines.push_back(std::move(line));
  }
  return lines;
}

void TrainingLog::add(const Json& line) {
  file_ << line.dump() << '\n' << std::flush;
  if (!file_) throw Error("cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace partita
