#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/settings.h"

namespace partita {

struct PredictedRow {
  std::optional<std::string> input;
  Json texts;      // of each sequence; null without a tokenizer
  Json token_ids;  // the same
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
};

}  // namespace partita
