#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "comm/agreement.h"
#include "io/data_file.h"
#include "io/json_rows.h"
#include "launcher/commands/console.h"
#include "runtime/data/column_names.h"
#include "runtime/evaluation/text_metrics.h"
#include "runtime/report/folder_contents.h"
#include "runtime/session/job_description.h"

namespace partita {
namespace {

using Texts = std::vector<std::string>;

// Each row's texts: a line of plain text, or the first of `columns` that a row has. A blank line of plain text
// is an empty text, since rows are matched by position.
std::vector<Texts> read_texts(const std::string& path, const Texts& columns,
                              const std::optional<std::string>& language) {
  std::vector<Texts> rows;
  const RowFile file(path);
  if (file.has_extension({".txt"}) ||
      !(file.has_extension({".csv", ".tsv", ".json"}) || opens_with_json_object(file))) {
    for_each_text_line(file, Settings::kLargest, /*verbatim=*/true, [&](const Settings& row) {
      std::string& text = rows.emplace_back(1, row.require<std::string>("text")).front();
      if (text.ends_with('\n')) text.pop_back();
    });
    return rows;
  }
  const auto add = [&](const Settings& row) {
    if (language && row.has("translation")) return rows.push_back(texts_in(row.section("translation"), *language));
    const auto column =
        std::find_if(columns.begin(), columns.end(), [&](const std::string& name) { return row.has(name); });
    if (column == columns.end())
      throw InputError("{} has none of the columns {}", row.origin(), fmt::join(columns, ", "));
    rows.push_back(texts_in(row, *column));
  };
  const ColumnNames names{columns};
  DataFile(file, names).read(Settings::kLargest, /*verbatim=*/false, with_names(names, add));
  return rows;
}

Json score(const Job& job) {
  MetricNames names = read_metric_names(job.evaluation.metrics).value_or(MetricNames{true, true, true});
  names.language = job.data.target_lang.stated().value_or("");
  if (names.last_word) job.evaluation.metrics.refuse("last_word needs the model; use evaluate");
  const std::string path = job.score.predictions.value();
  Texts predictions;
  for (const Texts& row : read_texts(path, {"prediction", "text"}, {})) predictions.push_back(row.front());
  if (predictions.empty()) throw InputError("{} has no rows", path);

  const auto& column = job.data.target_column.stated();
  const Texts columns = column ? Texts{*column} : Texts{"references", "reference", "summary", "target"};
  Texts files = job.score.references.value();
  if (files.empty() && !RowFile(path).has_extension({".txt"})) files = {path};
  if (files.empty()) job.score.references.refuse_missing();
  std::vector<Texts> references(predictions.size());
  for (const std::string& file : files) {
    const std::vector<Texts> rows = read_texts(file, columns, job.data.target_lang.stated());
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
    folder = call.job.output.output_dir.stated();
    metrics = score(call.job);
  });
  std::optional<OutputFolder> output;
  if (folder) begin_one_result(call.world, *folder, describe_job("score", call.job), kMetricsFile, output);
  if (!call.world.is_root()) return 0;
  print_keys_without_effect(call.job, {JobFacts::Command::score});
  print_metrics(metrics);
  if (output) output->write_results({{kMetricsFile, as_text(metrics)}});
  return 0;
}

}  // namespace partita
