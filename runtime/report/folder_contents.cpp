#include "runtime/report/folder_contents.h"

#include <algorithm>
#include <fstream>

#include "core/error.h"
#include "io/checkpoint/adapter_files.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/checkpoint_folders.h"
#include "io/checkpoint/manifest.h"
#include "runtime/report/training_log.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool has_field(const fs::path& file, const char* key) {
  try {
    return read_json_object(file).contains(key);
  } catch (const InputError&) {
    return false;
  }
}

// A user's data may have the log's name.
bool holds_training_log(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_regular_file(folder / kLogFile, ignored)) return false;
  std::string text;
  count_file_read();
  if (!std::getline(std::ifstream(folder / kLogFile), text)) return true;
  const Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return line.contains("step") && line.contains("epoch");
}

bool trained_into(const fs::path& folder, const std::optional<JobRecord>& record) {
  return record ? record->history.has_value() : holds_training_log(folder);
}

bool holds_training_metrics(const fs::path& folder) { return has_field(folder / kMetricsFile, "train_samples"); }

}  // namespace

const std::vector<std::string>& result_names() {
  static const std::vector<std::string> names{
      kMetricsFile,   kBenchFile,  "compare.xml",       "compare.md",
      "report.json",  kPageFile,   "predictions.jsonl", "eval_predictions.jsonl",
      "scores.jsonl", "trace.json"};
  return names;
}

std::vector<std::string> results_in(const fs::path& folder, const std::optional<JobRecord>& record) {
  if (!record && !has_field(folder / "report.json", "trace_invalidations")) return {};
  std::vector<std::string> names = result_names();
  std::erase_if(names, [&](const std::string& name) {
    const bool is_its_own = !record || name.starts_with("compare.") || std::ranges::count(record->files, name) > 0;
    return !is_its_own || !is_there(folder / name);
  });
  return names;
}

bool holds_training(const fs::path& folder) {
  return trained_into(folder, JobRecord::read(folder)) || !CheckpointFolders(folder).list().empty() ||
         holds_training_metrics(folder);
}

std::optional<std::string> work_in(const fs::path& folder) {
  if (const auto latest = latest_checkpoint_in(folder)) return latest->string();
  for (const char* name : {Checkpoint::kSingleFile, Checkpoint::kIndexFile, "pytorch_model.bin", kAdapterConfig}) {
    if (is_there(folder / name)) return fmt::format("a model, {}", (folder / name).string());
  }
  if (is_there(folder / "config.json")) return (folder / "config.json").string();
  if (holds_training_metrics(folder)) return fmt::format("a run's record, {}", (folder / kMetricsFile).string());
  if (is_there(folder / kLogFile) && !trained_into(folder, JobRecord::read(folder)))
    return (folder / kLogFile).string();
  return std::nullopt;
}

std::optional<RunHistory> history_of_checkpoint(const fs::path& checkpoint) {
  try {
    return RunHistory::of(Manifest::read(checkpoint).progress);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<fs::path> latest_checkpoint_in(const fs::path& folder) {
  const auto whole = CheckpointFolders(folder).list();
  if (whole.empty()) return std::nullopt;
  // If the last job has no checkpoint, those of the job before it are still there.
  for (const fs::path& place : {folder, folder / kReplacedResults}) {
    const std::optional<JobRecord> record = JobRecord::read(place);
    for (auto entry = whole.rbegin(); record && record->history && entry != whole.rend(); ++entry) {
      // A damaged one is not passed over, so that it is refused by name.
      const std::optional<RunHistory> saved = history_of_checkpoint(entry->second);
      if (!saved || record->history->includes(*saved)) return entry->second;
    }
  }
  return whole.rbegin()->second;
}

std::optional<fs::path> find_checkpoint(const fs::path& place) {
  if (Manifest::exists_in(place)) return place;
  const std::optional<fs::path> broken =
      Manifest::is_lacking_in(place) ? place : CheckpointFolders(place).latest_if_incomplete();
  if (!broken) return latest_checkpoint_in(place);
  throw InputError("{} is incomplete: it lacks {}; copy it again, or name an earlier checkpoint", broken->string(),
                   Manifest::kFileName);
}

std::optional<fs::path> find_checkpoint_of_run(const RunHistory& run, int64_t step, const fs::path& folder) {
  for (auto stretch = run.stretches().rbegin(); stretch != run.stretches().rend(); ++stretch) {
    fs::path checkpoint =
        CheckpointFolders(stretch->folder.empty() ? folder : fs::path(stretch->folder)).folder_of(step);
    const std::optional<RunHistory> saved = history_of_checkpoint(checkpoint);
    if (saved && run.includes(*saved, stretch->folder)) return checkpoint;
  }
  return std::nullopt;
}

std::vector<Json> log_up_to(const fs::path& folder, const RunHistory& checkpoint) {
  std::vector<Json> lines;
  int64_t longest = -1;
  for (const fs::path& place : {folder, folder / kReplacedResults}) {
    // The record is the last to be moved aside.
    const std::optional<JobRecord> record = JobRecord::read(is_there(place / JobRecord::kFileName) ? place : folder);
    if (!is_there(place / kLogFile) || !trained_into(place, record)) continue;
    const int64_t shared =
        record ? record->history.value().last_shared_step(checkpoint) : checkpoint.stretches().back().last_step;
    if (shared <= longest) continue;
    longest = shared;
    lines = TrainingLog::read(place / kLogFile);
  }
  std::erase_if(lines, [&](const Json& line) { return line.value("step", Json()) > longest; });
  return lines;
}

}  // namespace partita
