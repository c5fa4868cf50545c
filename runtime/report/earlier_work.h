#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/report/job_record.h"

// How OutputFolder retires the work of the job before: it is set aside as a job starts, and deleted once the new work
// is whole. The caller holds the folder's lock. A kill may cut any of these short, and the next job then repeats it.
namespace partita {

// Moves the last job's results into kReplacedResults, the mark of its end first, and then any files of `other_names`.
void set_results_aside(const std::filesystem::path& folder, const std::vector<std::string>& other_names);
// The same in the subfolders of the commands that ran beside a training run.
void set_other_commands_aside(const std::filesystem::path& folder);

// Deletes what set_results_aside has moved.
void delete_replaced_results(const std::filesystem::path& folder);
// Deletes the earlier results and checkpoints that the job's `record` says are still kept, and writes the record again.
void delete_earlier_work(const std::filesystem::path& folder, JobRecord& record);
// The same for a job that was killed after its work was whole, unless that would delete the run that is now `resumed`.
void finish_deleting(const std::filesystem::path& folder, const RunHistory* resumed);

}  // namespace partita
