#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "io/files.h"
#include "io/row_files.h"
#include "launcher/console.h"
#include "runtime/text_metrics.h"
#include "text/unicode.h"

namespace partita {
namespace {

using Texts = std::vector<std::string>;

// Each row's texts: a line of plain text, or the first of `columns` that a JSON row has. A blank line of plain text
// is an empty text, since rows are matched by position.
std::vector<Texts> read_texts(const std::string& path, const Texts& columns,
                              const std::optional<std::string>& language) {
  std::vector<Texts> rows;
  const RowFile file(path);
  const std::string& content = file.text;
  if (const size_t at = find_invalid_utf8(content); at != std::string::npos) {
    throw InputError("{}, line {} is not valid UTF-8", path,
                     1 + std::count(content.begin(), content.begin() + at, '\n'));
  }
  const size_t first = content.find_first_not_of(" \t\r\n");
  if (is_plain_text(path) || first == std::string::npos || content[first] != '{') {
    for_each_text_line(file, Settings::kLargest, /*verbatim=*/true, [&](const Settings& row) {
      std::string& text = rows.emplace_back(1, row.require<std::string>("text")).front();
      if (text.ends_with('\n')) text.pop_back();
    });
    return rows;
  }
  for_each_json_line(file, Settings::kLargest, [&](const Settings& row) {
    if (language && row.has("translation")) return rows.push_back(texts_in(row.section("translation"), *language));
    const auto column =
        std::find_if(columns.begin(), columns.end(), [&](const std::string& name) { return row.has(name); });
    if (column == columns.end())
      throw InputError("{} has none of the columns {}", row.origin(), fmt::join(columns, ", "));
    rows.push_back(texts_in(row, *column));
  });
  return rows;
}

Json score(const LayeredSettings& job) {
  const MetricNames names = read_metric_names(job["metrics"]).value_or(MetricNames{true, true, true});
  if (names.last_word) job["metrics"].refuse("last_word needs the model; use evaluate");
  const std::string path = job.require("predictions");
  Texts predictions;
  for (const Texts& row : read_texts(path, {"prediction", "text"}, {})) predictions.push_back(row.front());
  if (predictions.empty()) throw InputError("{} has no rows", path);

  const auto column = job.any_of({"target_column", "summary_column"}).text();
  const Texts columns = column ? Texts{*column} : Texts{"references", "reference", "summary", "target"};
  Texts files = job["references"].texts();
  if (files.empty() && !is_plain_text(path)) files = {path};
  if (files.empty()) files = {job.require("references")};
  std::vector<Texts> references(predictions.size());
  for (const std::string& file : files) {
    const std::vector<Texts> rows = read_texts(file, columns, job["target_lang"].text());
    if (rows.size() != predictions.size()) {
      throw InputError("{} has {} rows, but {} has {}", file, rows.size(), path, predictions.size());
    }
    for (size_t row = 0; row < rows.size(); ++row)
      references[row].insert(references[row].end(), rows[row].begin(), rows[row].end());
  }
  Json metrics{{"eval_samples", predictions.size()}};
  metrics.update(score_texts(names, "eval_", predictions, references));
  return metrics;
}

}  // namespace

int run_score(const Invocation& call) {
  Json metrics;
  std::optional<std::filesystem::path> folder;
  check_together(call.world, [&] {
    folder = call.job["output_dir"].text();
    metrics = score(call.job);
  });
  if (folder) prepare_output(call.world, *folder);
  if (!call.world.is_root()) return 0;
  print_unread_keys(call.job);
  print_result(as_text(metrics));
  if (folder) write_file_atomically(*folder / "metrics.json", as_text(metrics));
  return 0;
}

}  // namespace partita
