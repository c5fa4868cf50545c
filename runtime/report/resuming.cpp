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

std::unique_ptr<ShardedCheckpoint> checkpoint_to_resume(const Job& job) {
  const CheckpointKeys& keys = job.checkpoints;
  if (restartable_run() && keys.save_only_model.value()) {
    keys.save_only_model.refuse("max_restarts needs checkpoints that can be resumed");
  }
  if (auto own = checkpoint_of_earlier_try(job.output.output_dir.value())) return own;
  const auto [resumes, named] = keys.resume_from_checkpoint.value();
  if (!resumes) return nullptr;
  const fs::path place = named.value_or(job.output.output_dir.value());
  const std::optional<fs::path> folder = find_checkpoint(place);
  if (!folder)
    keys.resume_from_checkpoint.refuse(fmt::format("{} is no checkpoint of Partita's, and holds none", place.string()));
  auto checkpoint = std::make_unique<ShardedCheckpoint>(*folder);
  if (!checkpoint->has(StatePart::second_moment)) {
    keys.resume_from_checkpoint.refuse(
        fmt::format("{} was saved with save_only_model; start anew from it as model_name_or_path", folder->string()));
  }
  return checkpoint;
}

bool resumes_latest(const CheckpointKeys& keys) {
  const auto [resumes, named] = keys.resume_from_checkpoint.value();
  return named ? !ShardedCheckpoint::exists_in(*named) : resumes;
}

}  // namespace partita
