#include "launcher/commands/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/report/figures.h"

namespace partita {

std::string lay_out_table(const TextTable& table, bool aligns_right) {
  std::vector<size_t> widths;
  for (const auto& cells : table) {
    widths.resize(std::max(widths.size(), cells.size()));
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string text;
  for (const auto& cells : table) {
    for (size_t i = 0; i < cells.size(); ++i) {
      text += i > 0 ? "  " : "";
      text += i > 0 && aligns_right ? fmt::format("{:>{}}", cells[i], widths[i])
                                    : fmt::format("{:<{}}", cells[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

TextTable tabulate_fields(const Json& object) {
  TextTable table;
  for (const auto& [key, value] : object.items()) table.push_back({key, field_text(key, value)});
  return table;
}

}  // namespace partita
