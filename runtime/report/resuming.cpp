#include "runtime/report/resuming.h"

#include <fmt/format.h>

#include "io/checkpoint/checkpoint_folders.h"
#include "runtime/job/restarts.h"
#include "runtime/report/folder_contents.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// The folder may also hold another run's, which the first try was told to delete, or to resume from the middle of.
std::unique_ptr<ShardedCheckpoint> checkpoint_of_earlier_try(const fs::path& output_dir) {
  if (!is_restart()) return nullptr;
  const auto folders = CheckpointFolders(output_dir).list();
  for (auto entry = folders.rbegin(); entry != folders.rend(); ++entry) {
    auto checkpoint = std::make_unique<ShardedCheckpoint>(entry->second);
    if (is_of_earlier_try(checkpoint->progress())) return checkpoint;
  }
  return nullptr;
}

}  // namespace

fs::path output_folder(const LayeredSettings& job) { return job["output_dir"].text().value_or("trainer_output"); }

std::unique_ptr<ShardedCheckpoint> checkpoint_to_resume(const LayeredSettings& job) {
  const Setting setting = job["resume_from_checkpoint"];
  if (const Setting light = job["save_only_model"]; restartable_run() && light.flag().value_or(false)) {
    light.refuse("max_restarts needs checkpoints that can be resumed");
  }
  if (auto own = checkpoint_of_earlier_try(output_folder(job))) return own;
  const Json value = setting ? plain_value(setting.value()) : Json();
  if (value.is_null() || value == false) return nullptr;
  const fs::path place = value == true ? output_folder(job) : fs::path(*setting.text());
  const std::optional<fs::path> folder = find_checkpoint(place);
  if (!folder) setting.refuse(fmt::format("{} is no checkpoint of Partita's, and holds none", place.string()));
  auto checkpoint = std::make_unique<ShardedCheckpoint>(*folder);
  if (!checkpoint->has(StatePart::second_moment)) {
    setting.refuse(
        fmt::format("{} was saved with save_only_model; start anew from it as model_name_or_path", folder->string()));
  }
  return checkpoint;
}

bool resumes_latest(const LayeredSettings& job) {
  const Setting setting = job["resume_from_checkpoint"];
  const Json value = setting ? plain_value(setting.value()) : Json();
  return value == true || (value.is_string() && !ShardedCheckpoint::exists_in(value.get<std::string>()));
}

}  // namespace partita
