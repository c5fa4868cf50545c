#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/report/run_history.h"

namespace partita {

// partita_job.json: which job the files of an output folder belong to.
struct JobRecord {
  static constexpr const char* kFileName = "partita_job.json";

  std::string id;
  std::string command;
  Json settings;                   // the job's keys, and what they resolved to; nothing reads them back
  std::vector<std::string> files;  // the results that it has written

  std::optional<RunHistory> history;  // if it trains
  std::string launch;                 // the name that its tries share, under max_restarts
  bool has_model = false;             // the folder's model is this job's
  // Until this job's first checkpoint or model is whole, the folder also keeps the work of the job before.
  bool keeps_earlier_results = false;
  bool keeps_earlier_run = false;  // which it overwrites

  // None if the folder has no record, or a damaged one. Its files are then judged by what they hold.
  static std::optional<JobRecord> read(const std::filesystem::path& folder);
  std::string text() const;
};

}  // namespace partita
