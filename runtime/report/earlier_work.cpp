#include "runtime/report/earlier_work.h"

#include <algorithm>
#include <array>

#include "io/checkpoint/checkpoint_folders.h"
#include "io/files.h"
#include "runtime/report/folder_contents.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// The subfolders in which other commands leave their results beside a training run.
constexpr std::array kOtherCommands{"evaluate", "generate", "score", "bench", "doctor"};

}  // namespace

void set_results_aside(const fs::path& folder, const std::vector<std::string>& other_names) {
  const fs::path replaced = folder / kReplacedResults;
  const fs::path record = folder / JobRecord::kFileName;
  std::vector<std::string> names = results_in(folder, JobRecord::read(folder));
  names.insert(names.end(), other_names.begin(), other_names.end());
  // If results already wait there, the last job never finished any work, and those of the job before are the ones to
  // keep.
  const bool is_full = fs::exists(replaced / JobRecord::kFileName);
  for (const std::string& name : names) {
    if (is_full) fs::remove(folder / name);
    if (!fs::exists(fs::symlink_status(folder / name))) continue;
    fs::create_directory(replaced);
    fs::rename(folder / name, replaced / name);
  }
  if (is_full || !fs::exists(replaced)) return;
  write_file_atomically(replaced / JobRecord::kFileName, fs::exists(record) ? read_file(record) : "{}\n");
}

void set_other_commands_aside(const fs::path& folder) {
  for (const char* command : kOtherCommands) {
    const std::optional<JobRecord> record = JobRecord::read(folder / command);
    if (!record || record->command != command) continue;
    set_results_aside(folder / command, {});
    fs::remove(folder / command / JobRecord::kFileName);
  }
}

// The record goes last, so a subfolder that has one is whole.
void delete_replaced_results(const fs::path& folder) {
  const fs::path replaced = folder / kReplacedResults;
  if (!fs::is_directory(replaced)) return;
  for (const std::string& name : result_names()) fs::remove(replaced / name);
  for (const char* name : {kLogFile, kClusterFile, JobRecord::kFileName}) fs::remove(replaced / name);
  std::error_code ignored;
  fs::remove(replaced, ignored);
}

void delete_earlier_work(const fs::path& folder, JobRecord& record) {
  if (!record.keeps_earlier_results && !record.keeps_earlier_run) return;
  const CheckpointFolders checkpoints(folder);
  if (record.keeps_earlier_run) {
    checkpoints.clean();
    for (const auto& [step, checkpoint] : checkpoints.list()) {
      const std::optional<RunHistory> saved = history_of_checkpoint(checkpoint);
      if (!saved || !record.history || !record.history->includes(*saved)) checkpoints.remove(step);
    }
    for (const char* command : kOtherCommands) {
      const fs::path place = folder / command;
      if (!fs::is_directory(place / kReplacedResults) || JobRecord::read(place)) continue;
      delete_replaced_results(place);
      std::error_code ignored;
      fs::remove(place, ignored);  // if it is empty
    }
  }
  delete_replaced_results(folder);
  record.keeps_earlier_results = record.keeps_earlier_run = false;
  write_file_atomically(folder / JobRecord::kFileName, record.text());
}

void finish_deleting(const fs::path& folder, const RunHistory* resumed) {
  std::optional<JobRecord> record = JobRecord::read(folder);
  if (!record || (!record->keeps_earlier_results && !record->keeps_earlier_run)) return;
  if (resumed != nullptr && record->keeps_earlier_run && !(record->history && record->history->includes(*resumed)))
    return;
  const auto is_its_own = [&](const auto& entry) {
    const std::optional<RunHistory> saved = history_of_checkpoint(entry.second);
    return saved && saved->last_job() == record->id;
  };
  if (record->has_model || std::ranges::any_of(CheckpointFolders(folder).list(), is_its_own)) {
    delete_earlier_work(folder, *record);
  }
}

}  // namespace partita
