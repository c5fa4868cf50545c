#include "runtime/report/output_folder.h"

#include <algorithm>
#include <random>
#include <regex>

#include "comm/agreement.h"
#include "io/checkpoint/adapter_files.h"
#include "io/checkpoint/checkpoint_folders.h"
#include "io/checkpoint/export.h"
#include "runtime/job/restarts.h"
#include "runtime/report/earlier_work.h"
#include "runtime/report/folder_contents.h"
#include "runtime/report/input_guard.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

std::string new_job_id() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source());
}

bool is_same_folder(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored);
}

fs::path folder_above(const fs::path& checkpoint) { return fs::weakly_canonical(checkpoint / ".."); }

// The checkpoint may be a link from the folder, or into it.
bool lies_in(const fs::path& checkpoint, const fs::path& folder) {
  return is_same_folder(folder_above(checkpoint), folder) ||
         is_same_folder(fs::absolute(checkpoint / "..").lexically_normal(), folder);
}

bool is_result_name(const OutputJob& job, const std::string& name) {
  static const std::regex rank_log(R"(rank-\d{1,9}\.log)");
  if (name == JobRecord::kFileName || name == kReplacedResults || std::regex_match(name, rank_log)) return true;
  return job.only_result ? name == *job.only_result : std::ranges::count(result_names(), name) > 0;
}

// Also completes an export that a kill cut short, since the folder may not open without that.
FolderLock lock_for_writing(const fs::path& folder) {
  std::optional<FolderLock> lock = FolderLock::take(folder);
  if (!lock) throw InputError("another job is training into {}; end it, or choose another output_dir", folder.string());
  finish_export(folder);
  return *std::move(lock);
}

}  // namespace

void make_writable_folder(const fs::path& folder) {
  try {
    fs::create_directories(folder);
    const fs::path probe = folder / ".partita-probe";
    OutputFile(probe).write(0, "", 0);
    fs::remove(probe);
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot create output_dir {}: {}; choose another", folder.string(), error.code().message());
  } catch (const Error& error) {
    throw InputError("{}; choose another output_dir", error.what());
  }
}

OutputFolder::OutputFolder(World& world, fs::path path, OutputJob job)
    : world_(world),
      path_(std::move(path)),
      job_(std::move(job)),
      record_{.id = world.broadcast(new_job_id()), .command = job_.command, .settings = job_.settings} {}

std::optional<FolderLock> OutputFolder::reserve(World& world, const fs::path& path) {
  std::optional<FolderLock> lock;
  check_together(world, [&] {
    if (std::error_code ignored; world.is_root() && fs::is_directory(path, ignored)) lock = lock_for_writing(path);
  });
  return lock;
}

void OutputFolder::judge(const std::function<void()>& work) {
  check_together(world_, [&] {
    try {
      if (world_.is_root()) work();
    } catch (const fs::filesystem_error& error) {
      throw InputError("cannot change {}: {}; choose another output_dir", error.path1().string(),
                       error.code().message());
    }
  });
}

void OutputFolder::open() {
  judge([&] {
    require_inputs_spared(job_.inputs, path_, std::bind_front(is_result_name, std::cref(job_)));
    make_writable_folder(path_);
  });
}

fs::path OutputFolder::begin_results() {
  if (trains()) return path_;
  open();
  fs::path folder;
  judge([&] { folder = take_results_place().folder; });
  return world_.broadcast(folder.string());
}

// Jobs that do not train hold the lock only while they change files, so several may run into one folder at once. The
// last to end then leaves its results, whole.
OutputFolder::Place OutputFolder::take_results_place() {
  const auto is_taken = [&] {
    if (holds_training(path_)) return true;
    const std::optional<JobRecord> record = JobRecord::read(path_);
    return job_.only_result && (!record || record->command != job_.command) && !results_in(path_, record).empty();
  };
  Place place{path_, is_taken() ? std::nullopt : FolderLock::take(path_)};
  if (!place.lock || is_taken()) {
    place.folder /= job_.command;
    require_inputs_spared(job_.inputs, place.folder, std::bind_front(is_result_name, std::cref(job_)));
    if (holds_training(place.folder)) {
      throw InputError("both {} and {} hold a training run; choose another output_dir", path_.string(),
                       place.folder.string());
    }
    make_writable_folder(place.folder);
    place.lock = FolderLock::take(place.folder);
  }
  if (const auto record = JobRecord::read(place.folder); !record || record->id != record_.id) {
    take_over(place.folder, /*with_log=*/false);
  }
  return place;
}

std::vector<Json> OutputFolder::begin_training(const std::optional<Resumption>& resumption) {
  open();
  std::vector<Json> log;
  RunHistory inherited;
  if (resumption) inherited = RunHistory::of(resumption->checkpoint.progress());
  std::string left_folder;
  judge([&] {
    const FolderLock lock = lock_for_writing(path_);
    resumes_in_place_ = resumption && lies_in(resumption->checkpoint.folder(), path_);
    judge_training(resumption);
    finish_deleting(path_, resumes_in_place_ ? &inherited : nullptr);
    if (resumes_in_place_) log = log_up_to(path_, inherited);
    if (resumption && !resumes_in_place_) left_folder = folder_above(resumption->checkpoint.folder());
    record_.history = inherited.leaving(left_folder).continued_by(record_.id);
    record_.command = "train";
    record_.launch = restartable_run().value_or("");
    record_.keeps_earlier_run = !resumes_in_place_ && holds_training(path_);
    take_over(path_, /*with_log=*/true);
    lock_ = lock;
  });
  left_folder = world_.broadcast(left_folder);
  resumes_in_place_ = resumption && left_folder.empty();
  history_ = inherited.leaving(left_folder).continued_by(record_.id);
  has_taken_over_ = true;
  return log;
}

void OutputFolder::judge_training(const std::optional<Resumption>& resumption) const {
  check_export_folder(path_);
  require_inputs_spared(job_.inputs, path_, [&](const std::string& name) {
    return name == kLogFile || is_exported_name(name) || (!resumes_in_place_ && CheckpointFolders::owns_name(name));
  });
  const std::optional<JobRecord> record = JobRecord::read(path_);
  if (!resumption || !resumes_in_place_) {
    const bool is_earlier_try = record && is_restart() && record->launch == restartable_run();
    const auto is_this_folder = [&](const fs::path& input) { return is_same_folder(input, path_); };
    if (is_earlier_try && record->has_model && std::ranges::any_of(job_.inputs, is_this_folder)) {
      throw InputError("the last try has already replaced the model in {}, so it is not trained again", path_.string());
    }
    const std::optional<std::string> work = work_in(path_);
    if (!work || job_.overwrites || is_earlier_try) return;
    throw InputError(
        "output_dir already holds {}; pass {}--overwrite_output_dir to replace it, or choose another folder", *work,
        latest_checkpoint_in(path_) ? "--resume_from_checkpoint to carry on from it, " : "");
  }
  judge_resumption(*resumption, record);
}

void OutputFolder::judge_resumption(const Resumption& resumption, const std::optional<JobRecord>& record) const {
  const std::string resumed = resumption.checkpoint.folder();
  const RunHistory run = RunHistory::of(resumption.checkpoint.progress());
  const std::optional<fs::path> latest = latest_checkpoint_in(path_);
  const std::optional<RunHistory> newest = latest ? history_of_checkpoint(*latest) : std::nullopt;
  if (resumption.asked_for_latest && (!newest || newest->up_to(Settings::kLargest) != run.up_to(Settings::kLargest))) {
    throw InputError("{} is no longer the latest checkpoint, since another job has saved one; start again", resumed);
  }
  if (!record || !record->history || record->history->last_shared_step(run) >= 0) return;

  // The checkpoint lies in the folder of another run.
  if (record->has_model || (newest && record->history->includes(*newest))) {
    if (job_.overwrites) return;
    throw InputError(
        "output_dir holds the work of another run than that of {}; pass --overwrite_output_dir to replace it, or "
        "choose another folder",
        resumed);
  }
  if (!resumption.asked_for_latest || resumption.differences.empty()) return;
  throw InputError(
      "the last job in output_dir saved no checkpoint, and {0} is an earlier run's: {1}; pass "
      "--overwrite_output_dir without resuming to start afresh, or --resume_from_checkpoint {0}",
      resumed, resumption.differences.front());
}

void OutputFolder::begin_export(const std::optional<RunHistory>& source, const fs::path& source_folder,
                                bool is_adapter) {
  judge([&] {
    check_export_folder(path_);
    require_inputs_spared(job_.inputs, path_, is_exported_name);
    if (is_adapter && holds_whole_model(path_) && !job_.overwrites) {
      throw InputError(
          "{} holds a whole model; pass --overwrite_output_dir to replace it with an adapter, or choose another folder",
          path_.string());
    }
    if (fs::exists(path_)) lock_ = lock_for_writing(path_);
    const std::optional<JobRecord> record = JobRecord::read(path_);
    const bool is_same_run = (!source_folder.empty() && lies_in(source_folder, path_)) ||
                             (source && record && record->history && record->history->last_shared_step(*source) >= 0);
    if (is_same_run || !holds_training(path_) || !work_in(path_)) return;
    if (!job_.overwrites) {
      throw InputError(
          "{} holds another training run; pass --overwrite_output_dir to replace it, or choose another folder",
          path_.string());
    }
    record_.keeps_earlier_run = true;
    take_over(path_, /*with_log=*/true);
    has_taken_over_ = true;
  });
}

void OutputFolder::take_over(const fs::path& folder, bool with_log) {
  std::vector<std::string> names{job_.only_result.value_or(kMetricsFile)};
  if (with_log) names.emplace_back(kLogFile);
  set_results_aside(folder, names);
  if (record_.keeps_earlier_run) set_other_commands_aside(folder);
  record_.keeps_earlier_results = fs::exists(folder / kReplacedResults);
  record_.files.assign(record_.history ? 1 : 0, kPageFile);  // which training writes as it goes
  write_file_atomically(folder / JobRecord::kFileName, record_.text());
  sync_folder(folder);
}

// The lock keeps other processes out, but not another Trainer of the same script.
void OutputFolder::require_own() const {
  const std::optional<JobRecord> record = JobRecord::read(path_);
  if (has_taken_over_ && record && record->id != record_.id) {
    throw Error("another job has taken over {}, so this one can no longer write there", path_.string());
  }
}

void OutputFolder::write_results(FileContents files) {
  require_own();
  const Place place = trains() ? Place{path_} : take_results_place();
  for (const auto& file : files) {
    if (std::ranges::count(record_.files, file.first) == 0) record_.files.push_back(file.first);
  }
  if (!trains()) record_.keeps_earlier_results = false;
  files.emplace(files.begin(), JobRecord::kFileName, record_.text());
  write_files_together(place.folder, files);
  if (!trains()) delete_replaced_results(place.folder);
}

void OutputFolder::write_page(const std::string& page) const {
  require_own();
  write_file_atomically(path_ / kPageFile, page);
}

void OutputFolder::commit_checkpoint(int64_t step, std::optional<int64_t> best, std::optional<int64_t> limit) {
  require_own();
  const CheckpointFolders checkpoints(path_);
  checkpoints.commit(step);
  delete_earlier_work(path_, record_);
  const auto whole = checkpoints.list();
  int64_t excess = limit && *limit > 0 ? std::ssize(whole) - *limit : 0;
  if (excess <= 0) return;
  // Oldest first: whatever its step, a checkpoint that the run was rewound from is older than any of its own.
  std::vector<std::pair<bool, int64_t>> ages;
  for (const auto& [each, folder] : whole) {
    const std::optional<RunHistory> saved = history_of_checkpoint(folder);
    ages.emplace_back(saved && history().includes(*saved), each);
  }
  std::ranges::sort(ages);
  for (const auto& [is_own, each] : ages) {
    if (excess == 0 || each == step || (is_own && each == best)) continue;
    checkpoints.remove(each);
    --excess;
  }
}

void OutputFolder::write_model(const ModelToExport& model, DType dtype) {
  require_own();
  if (!has_taken_over_) return export_model(model, path_, dtype);
  JobRecord record = record_;
  record.has_model = true;
  export_model(model, path_, dtype, {{JobRecord::kFileName, record.text()}});
  record_.has_model = true;
  delete_earlier_work(path_, record_);
}

std::optional<fs::path> OutputFolder::checkpoint_of(int64_t step) const {
  return find_checkpoint_of_run(history(), step, path_);
}

}  // namespace partita
