#include "runtime/report/row_tables.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "runtime/report/figures.h"
#include "runtime/report/markup.h"
#include "text/metrics/rouge.h"

namespace partita {
namespace {

constexpr size_t kShownRows = 200;
constexpr size_t kShownBytes = 4000;

// The row's text, or a list of them, or else its ids.
std::string text_cell(const Json& row, const char* key, const char* otherwise = "") {
  const Json value = row.value(key, row.value(otherwise, Json("")));
  const bool is_texts = value.is_array() && !value.empty() && value.front().is_string();
  std::string text =
      is_texts ? fmt::format("{}", fmt::join(value.get<std::vector<std::string>>(), "\n\n")) : value_text(value);
  if (text.size() > kShownBytes) {
    size_t end = kShownBytes;
    while ((text[end] & 0xC0) == 0x80) --end;  // inside a character
    text = text.substr(0, end) + "…";
  }
  return fmt::format(R"(<td><div dir="auto">{}</div></td>)", escaped(text));
}

std::string place_cell(const Json& row) {
  return fmt::format("<td>{}{}</td>", row.contains("set") ? escaped(value_text(row["set"])) + " " : "",
                     value_text(row.at("index")));
}

std::vector<std::string> references_of(const Json& row) {
  const Json& reference = row.at("reference");
  return reference.is_array() ? reference.get<std::vector<std::string>>() : std::vector<std::string>{reference};
}

// What the rows are ranked by, with a score for each. Both are empty if some row has no score.
std::pair<std::string, std::vector<double>> score_rows(const Json& predictions) {
  std::vector<double> scores;
  if (std::ranges::all_of(predictions, [](const Json& row) { return row.value("reward", Json()).is_number(); })) {
    for (const Json& row : predictions) scores.push_back(row["reward"]);
    return {"Reward", scores};
  }
  std::vector<std::vector<std::string>> references;
  for (const Json& row : predictions) {
    if (!row.contains("reference") || !row.contains("prediction")) return {};
    references.push_back(references_of(row));
  }
  const RougeTokenizer tokenizer = choose_metric_tokenizers(references, "").rouge;
  for (size_t row = 0; row < predictions.size(); ++row)
    scores.push_back(100 * rouge(references[row], predictions[row]["prediction"].get<std::string>(), tokenizer).rougeL);
  return {"ROUGE-L", scores};
}

}  // namespace

std::string tabulate_predictions(const Json& predictions) {
  if (predictions.empty()) return "";
  const auto [measure, scores] = score_rows(predictions);
  std::vector<size_t> order(predictions.size());
  std::iota(order.begin(), order.end(), 0);
  if (!scores.empty()) std::ranges::stable_sort(order, {}, [&all = scores](size_t row) { return all[row]; });
  order.resize(std::min(order.size(), kShownRows));
  std::string rows;
  for (const size_t index : order) {
    const Json& row = predictions[index];
    rows +=
        fmt::format("<tr>{}{}{}{}{}{}</tr>\n", place_cell(row), text_cell(row, "input"), text_cell(row, "reference"),
                    text_cell(row, "prediction", "token_ids"), text_cell(row, "finish_reason"),
                    scores.empty() ? "" : fmt::format("<td>{:.3g}</td>", scores[index]));
  }
  std::string remark = scores.empty() ? "" : "<p>The worst rows come first.</p>";
  if (order.size() < predictions.size()) {
    remark = fmt::format("<p>The {} {} of {} rows; predictions.jsonl has them all.</p>",
                         scores.empty() ? "first" : "worst", order.size(), predictions.size());
  }
  return fmt::format(
      R"({}<div class="wide"><table class="predictions"><tr><th class="narrow">Row</th><th>Input</th><th>Reference</th>)"
      "<th>Prediction</th><th class=\"narrow\">End</th>{}</tr>\n{}</table></div>",
      remark, scores.empty() ? "" : R"(<th class="narrow">)" + measure + "</th>", rows);
}

std::string tabulate_hardest_rows(const Json& rows) {
  if (rows.empty()) return "";
  std::string lines;
  for (const Json& row : rows) {
    lines += fmt::format("<tr>{}{}{}<td>{:.3g}</td></tr>\n", place_cell(row), text_cell(row, "input"),
                         text_cell(row, "reference"), row["loss"].get<double>());
  }
  return R"(<p>The validation rows with the highest loss for a token.</p><div class="wide"><table class="predictions hardest">)"
         R"(<tr><th class="narrow">Row</th><th>Input</th><th>Target</th><th class="narrow">Loss</th></tr>)" +
         lines + "</table></div>";
}

std::string tabulate_completions(const std::vector<Json>& log) {
  const auto last = std::find_if(log.rbegin(), log.rend(),
                                 [](const Json& line) { return line.value("completions", Json()).is_array(); });
  if (last == log.rend()) return "";
  std::string rows;
  for (Json row : last->at("completions")) {
    if (!row.is_object()) continue;  // a script may log anything
    for (Json& turn : row["prompt"]) {
      if (turn.contains("role")) turn = fmt::format("{}: {}", value_text(turn["role"]), value_text(turn["content"]));
    }
    std::string rewards;
    for (const auto& [name, value] : row["rewards"].items())
      rewards += fmt::format("{}: {}\n", name, value_text(value));
    row["rewards"] = rewards;
    rows += fmt::format("<tr>{}{}{}{}</tr>\n", text_cell(row, "prompt"), text_cell(row, "completion"),
                        text_cell(row, "rewards"), text_cell(row, "advantage"));
  }
  return fmt::format(
      "<p>From step {}; log.jsonl has the earlier ones.</p><div class=\"wide\"><table class=\"predictions "
      "completions\"><tr><th>Prompt</th>"
      "<th>Completion</th><th>Rewards</th><th>Advantage</th></tr>\n{}</table></div>",
      last->at("step").dump(), rows);
}

}  // namespace partita
