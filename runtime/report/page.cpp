#include "runtime/report/page.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/report/charts.h"
#include "runtime/report/markup.h"

namespace partita {
namespace {

constexpr const char* kStyle =
#include "page.css.inc"
    ;

constexpr size_t kShownRows = 200;
constexpr size_t kShownBytes = 4000;

std::string size_text(double bytes) {
  for (const auto& [unit, name] : {std::pair{0x1p30, "GiB"}, {0x1p20, "MiB"}, {0x1p10, "KiB"}}) {
    if (bytes >= unit) return fmt::format("{:.1f} {}", bytes / unit, name);
  }
  return fmt::format("{:.0f} B", bytes);
}

std::string value_text(const Json& value) {
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string section(std::string_view title, const std::string& body) {
  return body.empty() ? "" : fmt::format("<section><h2>{}</h2>\n{}</section>\n", title, body);
}

std::string list_values(const Json& object) {
  std::string items;
  for (const auto& [key, value] : object.items()) {
    if (key == "memory_bytes" || key == "traces" || key == "tokens") continue;
    const bool is_size = key.ends_with("_bytes") && value.is_number();
    items += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>\n", escaped(key),
                         escaped(is_size ? size_text(value) : value_text(value)));
  }
  return items.empty() ? "" : "<dl>" + items + "</dl>";
}

std::string draw_curves(const std::vector<Json>& log) {
  std::vector<std::string> names;
  std::map<std::string, std::vector<CurvePoint>> curves;
  for (const Json& line : log) {
    for (const auto& [key, value] : line.items()) {
      const bool is_bookkeeping = key == "step" || key == "epoch" || key.ends_with("_samples") ||
                                  key.ends_with("_runtime") || key.ends_with("num_tokens");
      if (is_bookkeeping || !value.is_number() || !std::isfinite(value.get<double>())) continue;
      if (!curves.contains(key)) names.push_back(key);
      curves[key].push_back({line.at("step"), value});
    }
  }
  std::string figures;
  // A lone evaluation makes no curve.
  for (const std::string& name : names) figures += log.size() > 1 ? draw_curve(name, curves[name]) : "";
  return figures.empty() ? "" : R"(<div class="curves">)" + figures + "</div>";
}

std::string tabulate_memory(const Json& report) {
  const Json& kinds = report.at("memory_bytes");
  double largest = 1;
  for (const Json& kind : kinds) largest = std::max(largest, kind["device"].get<double>());
  std::string rows;
  for (const auto& [key, kind] : kinds.items()) {
    if (kind["device"] == 0 && kind["host"] == 0 && kind["disk"] == 0) continue;
    std::string name = key;
    std::ranges::replace(name, '_', ' ');
    rows += fmt::format(
        R"(<tr><th>{}</th><td>{}</td><td>{}</td><td>{}</td><td><div class="bar" style="width:{:.1f}%"></div></td></tr>)"
        "\n",
        name, size_text(kind["device"]), size_text(kind["host"]), size_text(kind["disk"]),
        100 * kind["device"].get<double>() / largest);
  }
  return fmt::format(
      "<p>What a rank allocates. The peak that was measured is {}.</p><div class=\"wide\"><table "
      "class=\"memory\"><tr><th></th>"
      "<th>On the device</th><th>Offloaded to the host</th><th>On NVMe</th><th></th></tr>\n{}</table></div>",
      size_text(report.at("peak_memory_bytes")), rows);
}

std::string draw_passes(std::span<const Timeline::Span> spans) {
  std::vector<Timeline::Span> latest;
  for (const Timeline::Span& span : spans) {
    if (span.lane != Timeline::Lane::passes) continue;
    const auto same = std::ranges::find(latest, span.name, &Timeline::Span::name);
    (same == latest.end() ? latest.emplace_back() : *same) = span;
  }
  std::string figures;
  for (const Timeline::Span& pass : latest) figures += draw_pass(pass, spans);
  return "<p>One pass of each kind on rank 0. Point at a bar for its unit; trace.json has more, for Perfetto.</p>"
         "<div class=\"wide\">" +
         figures + "</div>";
}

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

std::string tabulate_predictions(const Json& predictions) {
  std::string rows;
  for (size_t index = 0; index < std::min(predictions.size(), kShownRows); ++index) {
    const Json& row = predictions[index];
    const std::string place = row.contains("set")
                                  ? fmt::format("{} {}", escaped(value_text(row["set"])), row["index"].dump())
                                  : std::to_string(index);
    rows += fmt::format("<tr><td>{}</td>{}{}{}{}</tr>\n", place, text_cell(row, "input"), text_cell(row, "reference"),
                        text_cell(row, "prediction", "token_ids"), text_cell(row, "finish_reason"));
  }
  if (rows.empty()) return "";
  const std::string remark = predictions.size() <= kShownRows
                                 ? ""
                                 : fmt::format("<p>The first {} of {} rows; predictions.jsonl has them all.</p>",
                                               kShownRows, predictions.size());
  return remark +
         "<div class=\"wide\"><table class=\"predictions\"><tr><th>Row</th><th>Input</th><th>Reference</th>"
         "<th>Prediction</th><th>End</th></tr>\n" +
         rows + "</table></div>";
}

// Those of the last line that has any.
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

}  // namespace

std::string render_page(const PageContents& contents) {
  const Json& report = contents.report;
  const std::string head = fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Partita: {0}</title>
<style>
{1}</style>
<h1>{0}</h1>
<p>{2} {3} on {4}, in {5}</p>
)",
                                       escaped(contents.model), kStyle, value_text(report.at("ranks")),
                                       report.at("ranks") == 1 ? "rank" : "ranks",
                                       escaped(value_text(report.at("device_name"))), value_text(report.at("dtype")));
  return head + section("Metrics", list_values(contents.metrics)) + section("Curves", draw_curves(contents.log)) +
         section("Completions", tabulate_completions(contents.log)) + section("Memory", tabulate_memory(report)) +
         section("Compute and gathers", draw_passes(contents.spans)) + section("Runtime", list_values(report)) +
         section("Predictions", tabulate_predictions(contents.predictions)) + "</html>\n";
}

}  // namespace partita
