#include "runtime/report/page.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/report/charts.h"
#include "runtime/report/figures.h"
#include "runtime/report/log_charts.h"
#include "runtime/report/markup.h"
#include "runtime/report/row_tables.h"

namespace partita {
namespace {

constexpr const char* kStyle =
#include "page.css.inc"
    ;

constexpr int kReloadSeconds = 30;

std::string section(std::string_view title, const std::string& body) {
  return body.empty() ? "" : fmt::format("<section><h2>{}</h2>\n{}</section>\n", title, body);
}

// A nested value is named by its path.
void add_values(const Json& object, const std::string& path, std::string& items) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      add_values(value, path + key + ".", items);
    } else {
      items += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>\n", escaped(path + key), escaped(field_text(key, value)));
    }
  }
}

std::string list_values(const Json& object) {
  std::string items;
  add_values(object, "", items);
  return items.empty() ? "" : "<dl>" + items + "</dl>";
}

std::string list_runtime(Json report) {
  for (const char* key : {"memory_bytes", "traces", "tokens"}) report.erase(key);
  return list_values(report);
}

std::string list_job(const Json& job) {
  std::string parts;
  for (const auto& [key, title] : {std::pair{"resolved", "As it was resolved"},
                                   {"keys", "The keys that it states"},
                                   {"deepspeed", "Its DeepSpeed config"}}) {
    if (job.contains(key))
      parts += fmt::format("<h3>{}</h3><div class=\"job\">{}</div>\n", title, list_values(job[key]));
  }
  return parts;
}

std::string tabulate_memory(const Json& report) {
  const Json& kinds = report.at("memory_bytes");
  const auto total_of = [](const Json& kind) {
    return kind["device"].get<double>() + kind["host"].get<double>() + kind["disk"].get<double>();
  };
  double largest = 1;
  for (const Json& kind : kinds) largest = std::max(largest, total_of(kind));
  std::string rows;
  for (const auto& [key, kind] : kinds.items()) {
    if (total_of(kind) == 0) continue;
    std::string name = key;
    std::ranges::replace(name, '_', ' ');
    std::string cells;
    std::string bars;
    for (const char* tier : {"device", "host", "disk"}) {
      cells += fmt::format("<td>{}</td>", size_text(kind[tier]));
      bars += fmt::format(R"(<div class="bar {}" style="width:{:.1f}%"></div>)", tier,
                          100 * kind[tier].get<double>() / largest);
    }
    rows += fmt::format("<tr><th>{}</th>{}<td><div class=\"bars\">{}</div></td></tr>\n", name, cells, bars);
  }
  return fmt::format(
      R"(<p>What a rank allocates. The peak that was measured is {}.</p><div class="wide"><table class="memory">)"
      R"(<tr><th></th><th class="device">On the device</th><th class="host">Offloaded to the host</th>)"
      "<th class=\"disk\">On NVMe</th><th></th></tr>\n{}</table></div>",
      size_text(report.at("peak_memory_bytes")), rows);
}

std::string draw_passes(std::span<const Timeline::Span> spans) {
  std::vector<Timeline::Span> latest;
  for (const Timeline::Span& span : spans) {
    if (span.lane != Timeline::Lane::passes) continue;
    const auto same = std::ranges::find(latest, span.name, &Timeline::Span::name);
    (same == latest.end() ? latest.emplace_back() : *same) = span;
  }
  if (latest.empty()) return "";
  std::string figures;
  for (const Timeline::Span& pass : latest) figures += draw_pass(pass, spans);
  return "<p>One pass of each kind on rank 0. Point at a bar for its unit; trace.json has more, for Perfetto.</p>"
         "<div class=\"wide\">" +
         figures + "</div>";
}

}  // namespace

std::string render_page(const PageContents& contents) {
  const Json& report = contents.report;
  const bool is_live = !contents.progress.empty();
  const std::string head = fmt::format(
      R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{6}<title>Partita: {0}</title>
<style>
{1}</style>
<h1>{0}</h1>
<p>{2} {3} on {4}, in {5}{7}</p>
)",
      escaped(contents.model), kStyle, value_text(report.at("ranks")), report.at("ranks") == 1 ? "rank" : "ranks",
      escaped(value_text(report.at("device_name"))), value_text(report.at("dtype")),
      is_live ? fmt::format("<meta http-equiv=\"refresh\" content=\"{}\">\n", kReloadSeconds) : "",
      is_live ? ". Training had reached " + contents.progress + " when this page was written." : "");
  const LogCharts charts = chart_log(contents.log);
  return head + section("Loss", charts.losses) + section("Rewards", charts.rewards) +
         section("Metrics", list_values(contents.metrics) + charts.metrics) +
         section("Completions", tabulate_completions(contents.log)) + section("Other curves", charts.others) +
         section("Job", list_job(contents.job)) + section("Memory", tabulate_memory(report)) +
         section("Compute and gathers", draw_passes(contents.spans)) + section("Runtime", list_runtime(report)) +
         section("Predictions", tabulate_predictions(contents.predictions)) +
         section("Hardest rows", contents.predictions.empty() ? tabulate_hardest_rows(contents.hardest_rows) : "") +
         "</html>\n";
}

}  // namespace partita
