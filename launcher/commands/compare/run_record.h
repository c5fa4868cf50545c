#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/settings.h"

namespace partita {

struct PredictedRow {
  std::optional<std::string> input;
  Json texts;       // of each sequence; null without a tokenizer
  Json token_ids;   // the same
  std::string set;  // the validation set's name, if there are several
  std::vector<std::string> references;
  std::optional<double> reward;  // the mean over its sequences
};

// A line of scores.jsonl.
struct RowLoss {
  std::string set;
  double loss = 0;  // summed over its labels
  int64_t labels = 0;
};

// What a finished run left behind.
struct RunRecord {
  // `place` is an output folder, or a result of `partita bench`: its file, or a folder with bench.json.
  explicit RunRecord(const std::filesystem::path& place);

  std::string name;
  Settings metrics;
  Settings report;
  std::optional<Settings> bench;
  std::optional<std::vector<PredictedRow>> predictions;
  std::vector<RowLoss> scores;
};

}  // namespace partita
