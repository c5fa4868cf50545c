#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "comm/world.h"
#include "io/checkpoint/export.h"
#include "io/files.h"
#include "runtime/report/folder_lock.h"
#include "runtime/report/job_record.h"

namespace partita {

// A job, as its output folder needs to know it.
struct OutputJob {
  std::string command;
  Json settings;                              // to be recorded, so without secrets
  std::vector<std::filesystem::path> inputs;  // the files and folders that it reads
  bool overwrites = false;                    // overwrite_output_dir
  // For a command that writes one file alone, such as bench.json. It displaces no other command's results.
  std::optional<std::string> only_result;
};

// The checkpoint from which a job resumes.
struct Resumption {
  const ShardedCheckpoint& checkpoint;
  bool asked_for_latest = false;         // the job named no checkpoint
  std::vector<std::string> differences;  // between the job and the run that it resumes
};

// Makes the folder and tries a write in it, so that an InputError comes before the work and not after.
void make_writable_folder(const std::filesystem::path& folder);

// The one owner of output_dir: every result, checkpoint and model enters or leaves the folder through it. Its rules:
//  - The folder is judged, and changed, under a lock.
//  - No input is ever replaced, and a model, checkpoint or training record only by resuming or overwrite_output_dir.
//  - A job first moves the results of the job before into a subfolder, so that none passes for its own.
//  - Those, and the checkpoints that it may overwrite, are deleted once its own work is whole. The old model stays
//    until the new one takes its place.
//
// A job calls one of the begin_ methods before it writes. They are collective, and throw a Refusal. The methods that
// write are for rank 0.
class OutputFolder {
 public:
  // Collective. Touches no file.
  OutputFolder(World& world, std::filesystem::path path, OutputJob job);

  // Collective. Makes the folder, and refuses one that cannot be written or in which a result would replace an input.
  void open();
  // For a job that does not train, or not yet. Where the folder is a training run's, its results go to a subfolder.
  // Returns their folder.
  std::filesystem::path begin_results();
  // For a job that trains, which holds the lock from here on. Returns, on rank 0, the lines of the resumed run with
  // which the log begins.
  std::vector<Json> begin_training(const std::optional<Resumption>& resumption);
  // For a model alone, which replaces the folder's. `source` is the history of its weights, if they were trained.
  // An adapter cannot stand in for a whole model, so it replaces one only if the job overwrites.
  void begin_export(const std::optional<RunHistory>& source, const std::filesystem::path& source_folder,
                    bool is_adapter = false);

  // Writes all of the files or none. The last one marks the job as finished.
  void write_results(FileContents files);
  // While training runs. It replaces the page alone, and marks nothing as finished.
  void write_page(const std::string& page) const;
  // Makes the partial folder of `step` its checkpoint, and then deletes the oldest beyond `limit`, but not `best`.
  // Another thread may call it while the main one uses the const methods.
  void commit_checkpoint(int64_t step, std::optional<int64_t> best, std::optional<int64_t> limit);
  // Exports the checkpoint's weights as the folder's model, in Hugging Face's format.
  void write_model(const ModelToExport& model, DType dtype);

  const std::filesystem::path& path() const { return path_; }
  const Json& settings() const { return job_.settings; }
  bool trains() const { return history_.has_value(); }
  // These three are for a job that trains, and the same on every rank.
  const RunHistory& history() const { return history_.value(); }
  bool resumes_in_place() const { return resumes_in_place_; }
  // The checkpoint that this run saved at `step`, if it still exists here or in a folder that the run has left.
  std::optional<std::filesystem::path> checkpoint_of(int64_t step) const;

  // Collective. Takes the lock early, for a job that is about to read the folder's latest checkpoint or model and then
  // train into it. The result is empty except on rank 0, and if the folder does not exist.
  static std::optional<FolderLock> reserve(World& world, const std::filesystem::path& path);

 private:
  struct Place {
    std::filesystem::path folder;
    std::optional<FolderLock> lock;
  };

  // Runs `work` on rank 0, and makes any failure a Refusal on all.
  void judge(const std::function<void()>& work);
  Place take_results_place();
  void judge_training(const std::optional<Resumption>& resumption) const;
  void judge_resumption(const Resumption& resumption, const std::optional<JobRecord>& record) const;
  // Sets the earlier results aside, and writes this job's record.
  void take_over(const std::filesystem::path& folder, bool with_log);
  void require_own() const;

  World& world_;
  std::filesystem::path path_;
  OutputJob job_;
  JobRecord record_;
  std::optional<RunHistory> history_;
  bool resumes_in_place_ = false;
  bool has_taken_over_ = false;  // for training or an export, and not for results alone
  std::optional<FolderLock> lock_;
};

}  // namespace partita
