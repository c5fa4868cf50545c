#pragma once

#include <filesystem>
#include <fstream>

#include "io/json.h"

namespace partita {

// Where transformers puts a run's events: runs/<time>_<host> in the output folder.
std::filesystem::path default_logging_dir(const std::filesystem::path& output_dir);

// A TensorBoard event file, with scalars named as transformers names them: train/loss, eval/rouge1.
class TensorBoardLog {
 public:
  // Throws InputError if it cannot start a file in the folder.
  explicit TensorBoardLog(const std::filesystem::path& folder);

  // The numbers of a line of log.jsonl, at its step.
  void add(const Json& line);

 private:
  void write_event(const std::string& event);

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace partita
