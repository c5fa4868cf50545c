#include "launcher/commands/compare/run_record.h"

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "io/json_rows.h"
#include "runtime/data/column_names.h"

namespace partita {
namespace {

Settings read_result_file(const std::filesystem::path& path) { return {read_json_object(path), path.string()}; }

std::vector<PredictedRow> read_predicted_rows(const std::filesystem::path& path) {
  std::vector<PredictedRow> rows;
  for_each_json_row(RowFile(path), Settings::kLargest, [&](const Settings& line) {
    if (!line.has("prediction") && !line.has("token_ids")) {
      throw InputError("{} has neither prediction nor token_ids", line.origin());
    }
    PredictedRow& row = rows.emplace_back(PredictedRow{line.get<std::string>("input"), Json::array(), Json::array()});
    row.set = line.get<std::string>("set").value_or("");
    if (line.has("reference")) row.references = texts_in(line, "reference");
    std::vector<double> rewards;
    const auto add = [&](const Json& sequence) {
      if (!sequence.is_object()) line.refuse("sequences", "it must be a list of objects");
      row.texts.push_back(sequence.value("prediction", Json()));
      row.token_ids.push_back(sequence.value("token_ids", Json()));
      if (const Json reward = sequence.value("reward", Json()); reward.is_number()) rewards.push_back(reward);
    };
    // The line itself repeats the first of its sequences.
    add(line.values());
    const Json sequences = line.values().value("sequences", Json::array());
    if (!sequences.is_array()) line.refuse("sequences", "it must be a list of objects");
    for (size_t i = 1; i < sequences.size(); ++i) add(sequences[i]);
    if (!rewards.empty())
      row.reward = std::reduce(rewards.begin(), rewards.end()) / static_cast<double>(rewards.size());
  });
  return rows;
}

std::vector<RowLoss> read_scored_rows(const std::filesystem::path& path) {
  std::vector<RowLoss> rows;
  for_each_json_row(RowFile(path), Settings::kLargest, [&](const Settings& line) {
    RowLoss& row = rows.emplace_back(RowLoss{line.get<std::string>("set").value_or("")});
    for (const Settings& label : line["logprobs"].items()) {
      row.loss -= label.is_null() ? -INFINITY : label.number();  // JSON has no infinity
      ++row.labels;
    }
  });
  return rows;
}

}  // namespace

RunRecord::RunRecord(const std::filesystem::path& place) : name(place.string()) {
  namespace fs = std::filesystem;
  if (!fs::exists(place)) throw InputError("there is no folder or file {}", name);
  if (fs::exists(place / "metrics.json")) {
    metrics = read_result_file(place / "metrics.json");
    report = read_result_file(place / "report.json");
    if (fs::exists(place / "predictions.jsonl")) predictions = read_predicted_rows(place / "predictions.jsonl");
    if (fs::exists(place / "scores.jsonl")) scores = read_scored_rows(place / "scores.jsonl");
    return;
  }
  const fs::path file = fs::is_directory(place) ? place / "bench.json" : place;
  if (!fs::exists(file)) {
    throw InputError("{} has neither metrics.json nor bench.json; name the output_dir of a run that finished", name);
  }
  bench = read_result_file(file);
  if (!bench->has("median_ms")) {
    throw InputError("{} is not a result of `partita bench`; for another run, name its output_dir", file.string());
  }
  report = bench->section("report");
}

}  // namespace partita
