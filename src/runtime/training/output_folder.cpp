#include "runtime/training/output_folder.h"

#include "core/error.h"
#include "io/checkpoint_folders.h"
#include "io/export.h"

namespace partita {

namespace fs = std::filesystem;

fs::path folder_above(const ShardedCheckpoint& checkpoint) { return fs::weakly_canonical(checkpoint.folder() / ".."); }

bool resumes_in_place(const Task& task, const fs::path& output_dir) {
  return task.resumed != nullptr && fs::exists(output_dir) && fs::equivalent(folder_above(*task.resumed), output_dir);
}

void check_output_folder(const LayeredSettings& job, const Task& task, const fs::path& output_dir) {
  const bool overwrites = job["overwrite_output_dir"].flag().value_or(false);
  check_export_folder(output_dir);
  if (resumes_in_place(task, output_dir)) return;
  const std::optional<fs::path> latest = ShardedCheckpoint::latest_in(output_dir);
  if (!latest) return;
  if (ShardedCheckpoint::exists_in(task.folder) && fs::equivalent(task.folder / "..", output_dir)) {
    throw InputError(
        "the model {} is a checkpoint in output_dir; pass it as resume_from_checkpoint, or choose another output_dir",
        task.folder.string());
  }
  if (!overwrites) {
    throw InputError(
        "output_dir already holds {}; pass --resume_from_checkpoint to carry on from it, --overwrite_output_dir to "
        "delete its checkpoints, or choose another folder",
        latest->string());
  }
}

void remove_checkpoints(const fs::path& output_dir) {
  const CheckpointFolders folders(output_dir);
  folders.clean();
  for (const auto& entry : folders.list()) folders.remove(entry.first);
}

}  // namespace partita
