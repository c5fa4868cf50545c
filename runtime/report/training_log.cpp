#include "runtime/report/training_log.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "io/files.h"

namespace partita {

TrainingLog::TrainingLog(std::filesystem::path path, const std::vector<Json>& kept) : path_(std::move(path)) {
  std::string text;
  for (const Json& line : kept) {
    text += line.dump() + "\n";
    if (line.value("step", Json()) == kept.back().value("step", Json())) last_kept_.push_back(line);
  }
  write_file_atomically(path_, text);
  file_.open(path_, std::ios::app);
}

std::vector<Json> TrainingLog::read(const std::filesystem::path& path) {
  std::vector<Json> lines;
  count_file_read();
  std::ifstream file(path);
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
