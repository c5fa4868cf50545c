#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/report/job_record.h"

// What an output folder holds, and whose it is. Nothing here changes a file.
namespace partita {

constexpr const char* kLogFile = "log.jsonl";
constexpr const char* kMetricsFile = "metrics.json";
constexpr const char* kBenchFile = "bench.json";
constexpr const char* kClusterFile = "cluster.json";
constexpr const char* kPageFile = "report.html";
// An earlier job's results wait in this subfolder until the new job's work is whole.
constexpr const char* kReplacedResults = "replaced-results";

// Every name under which a job, or `compare` after it, writes results. Those that mark a finished job come first.
const std::vector<std::string>& result_names();
// The result files that the folder's last job has written, in that order.
std::vector<std::string> results_in(const std::filesystem::path& folder, const std::optional<JobRecord>& record);

// Whether a run has trained into the folder, to its end or not.
bool holds_training(const std::filesystem::path& folder);
// The first thing that training into the folder would destroy, as a message names it.
std::optional<std::string> work_in(const std::filesystem::path& folder);

// The history that a checkpoint holds, or none if its manifest cannot be read.
std::optional<RunHistory> history_of_checkpoint(const std::filesystem::path& checkpoint);
// The latest whole checkpoint of the folder's own run. One that the run was rewound from is passed over.
std::optional<std::filesystem::path> latest_checkpoint_in(const std::filesystem::path& folder);
// `place` itself if it is a checkpoint, or else the latest in it. If that one lacks its manifest, as a copy that was
// cut short may, it is an InputError.
std::optional<std::filesystem::path> find_checkpoint(const std::filesystem::path& place);
// The checkpoint that a run saved at `step`, in `folder` or in one that the run has left.
std::optional<std::filesystem::path> find_checkpoint_of_run(const RunHistory& run, int64_t step,
                                                            const std::filesystem::path& folder);

// The lines of the folder's log that belong to the run of a checkpoint, up to its step.
std::vector<Json> log_up_to(const std::filesystem::path& folder, const RunHistory& checkpoint);

}  // namespace partita
