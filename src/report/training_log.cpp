#include "report/training_log.h"

#include <algorithm>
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
    if (line.value("step", Json()) == kept_step.value_or(0)) last_kept_.push_back(line);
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
  // A resumed run may evaluate its checkpoint's step again.
  const auto says_the_same = [&](const Json& kept) {
    const Json changes = Json::diff(kept, line);
    return std::all_of(changes.begin(), changes.end(), [](const Json& change) {
      const auto& key = change["path"].get_ref<const std::string&>();
      return key.ends_with("_runtime") || key.ends_with("_per_second");
    });
  };
  if (std::erase_if(last_kept_, says_the_same) > 0) return;
  file_ << line.dump() << '\n' << std::flush;
  if (!file_) throw Error("cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace partita
