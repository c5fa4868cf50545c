#include "launcher/commands/compare/formats.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/printable.h"
#include "launcher/commands/table.h"
#include "runtime/report/markup.h"
#include "text/unicode.h"

namespace partita {
namespace {

// Valid UTF-8 on one line. Control characters would steer a terminal, and XML forbids most of them.
std::string on_one_line(std::string_view text, size_t most_characters = std::string::npos) {
  const std::string valid = repair_utf8(text);
  std::string result;
  for (const std::string_view character : characters_of(valid)) {
    if (most_characters-- == 0) return printable(result) + "...";
    const auto last = static_cast<uint8_t>(character.back());
    const bool is_control = character.size() == 1 ? last < 0x20 || last == 0x7F : character[0] == '\xC2' && last < 0xA0;
    if (is_control) {
      result += last == '\n' ? "\\n" : fmt::format("\\x{:02x}", last);
    } else {
      result += character == "\uFFFE" || character == "\uFFFF" ? kReplacementCharacter : character;
    }
  }
  return printable(result);
}

std::string shown_input(const ChangedRow& row) { return on_one_line(row.input, 200); }

// CommonMark lets a backslash escape any ASCII punctuation. Only the marks that can begin markup inside a line get one.
std::string markdown_text(std::string_view text) {
  std::string result;
  for (const char byte : on_one_line(text)) {
    if (std::string_view("\\`*_[]<>&|~$#@!:").find(byte) != std::string_view::npos) result += '\\';
    result += byte;
  }
  return result;
}

TextTable table_of(const Comparison& comparison) {
  TextTable table{{"Check", "Base", "New", "Change", "Allowed", "Result"}};
  for (const Check& check : comparison.checks) {
    table.push_back({on_one_line(check.name), on_one_line(check.base), on_one_line(check.fresh), check.change,
                     check.allowed, check.failure.empty() ? "pass" : "FAIL"});
  }
  return table;
}

// Empty if there is nothing to say.
TextTable table_of_chances(const Comparison& comparison) {
  if (comparison.significances.empty()) return {};
  TextTable table{{"Row by row", "Base", "New", "p", "Difference"}};
  for (const Significance& test : comparison.significances) {
    table.push_back({on_one_line(test.metric), fmt::format("{:.6g}", test.base), fmt::format("{:.6g}", test.fresh),
                     fmt::format("{:.3g}", test.p_value), test.is_beyond_chance() ? "beyond chance" : "within chance"});
  }
  return table;
}

std::string markdown_table(TextTable table) {
  table.emplace(table.begin() + 1, table.front().size(), "---");
  std::string text;
  for (auto& cells : table) {
    std::ranges::transform(cells, cells.begin(), markdown_text);
    text += fmt::format("| {} |\n", fmt::join(cells, " | "));
  }
  return text;
}

std::string verdict_of(const Comparison& comparison) {
  const size_t count = comparison.checks.size();
  return comparison.failures() == 0 ? fmt::format("All {} checks passed", count)
                                    : fmt::format("{} of {} checks failed", comparison.failures(), count);
}

std::string rows_left_out(const Comparison& comparison) {
  const int64_t count = comparison.changed_count - std::ssize(comparison.changed_rows);
  const bool has_shown = !comparison.changed_rows.empty();
  return count == 0 ? ""
                    : fmt::format("\n{} {}changed; max_shown_rows shows {}.\n", count, has_shown ? "more " : "",
                                  has_shown ? "more" : "them");
}

std::string list_changed_rows(const Comparison& comparison) {
  std::string text;
  for (const ChangedRow& row : comparison.changed_rows) {
    text += fmt::format("\nRow {}{}{}\n  base: {}\n  new:  {}\n", row.index, row.input.empty() ? "" : ": ",
                        shown_input(row), on_one_line(row.base), on_one_line(row.fresh));
  }
  return text + rows_left_out(comparison);
}

}  // namespace

std::string for_terminal(const Comparison& comparison) {
  std::string text = lay_out_table(table_of(comparison));
  if (const TextTable chances = table_of_chances(comparison); !chances.empty()) text += "\n" + lay_out_table(chances);
  text += list_changed_rows(comparison) + "\n";
  for (const std::string& note : comparison.notes) text += fmt::format("Note: {}\n", on_one_line(note));
  for (const Check& check : comparison.checks) {
    if (!check.failure.empty()) text += fmt::format("Regression: {}\n", on_one_line(check.failure));
  }
  return text + verdict_of(comparison) + ".\n";
}

std::string as_markdown(const Comparison& comparison) {
  std::string text = fmt::format("## {}\n\nBase: {}. New: {}.\n\n", verdict_of(comparison),
                                 markdown_text(comparison.base_name), markdown_text(comparison.fresh_name));
  for (const Check& check : comparison.checks) {
    if (!check.failure.empty()) text += fmt::format("- **Regression:** {}\n", markdown_text(check.failure));
  }
  for (const std::string& note : comparison.notes) text += fmt::format("- Note: {}\n", markdown_text(note));
  if (!text.ends_with("\n\n")) text += '\n';

  text += markdown_table(table_of(comparison));
  if (const TextTable chances = table_of_chances(comparison); !chances.empty()) text += "\n" + markdown_table(chances);
  if (!comparison.changed_rows.empty()) text += "\n| Row | Input | Base | New |\n| --- | --- | --- | --- |\n";
  for (const ChangedRow& row : comparison.changed_rows) {
    text += fmt::format("| {} | {} | {} | {} |\n", row.index, markdown_text(shown_input(row)), markdown_text(row.base),
                        markdown_text(row.fresh));
  }
  return text + rows_left_out(comparison);
}

std::string as_junit_xml(const Comparison& comparison) {
  const std::string counts =
      fmt::format(R"(tests="{}" failures="{}" errors="0")", comparison.checks.size(), comparison.failures());
  std::string text = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite name=\"partita compare\" {0}>\n",
      counts);
  for (const Check& check : comparison.checks) {
    text += fmt::format(R"(    <testcase classname="partita.compare" name="{}">)", escaped(on_one_line(check.name)));
    if (!check.failure.empty()) {
      const std::string cause = escaped(on_one_line(check.failure));
      text += fmt::format(R"(<failure message="{0}">{0}</failure>)", cause);
    }
    text += "</testcase>\n";
  }
  return text + fmt::format("    <system-out>{}</system-out>\n  </testsuite>\n</testsuites>\n",
                            escaped(for_terminal(comparison)));
}

}  // namespace partita
