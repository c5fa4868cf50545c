#include "io/row_files.h"

#include <strings.h>

#include <algorithm>

#include "core/error.h"
#include "io/files.h"

namespace partita {
namespace {

void for_each_line(const RowFile& file, int64_t max_rows, bool keeps_blanks, auto visit) {
  const std::string& text = file.text;
  int64_t rows = 0;
  int64_t number = 0;
  for (size_t start = 0; start < text.size() && rows < max_rows;) {
    const size_t end = std::min(text.find('\n', start), text.size());
    std::string_view line = std::string_view(text).substr(start, end - start);
    if (line.ends_with('\r')) line.remove_suffix(1);
    start = end + 1;
    ++number;
    if (!keeps_blanks && line.find_first_not_of(" \t") == std::string_view::npos) continue;
    visit(line, fmt::format("{}, {} {}", file.name, file.unit, number), end < text.size());
    ++rows;
  }
}

}  // namespace

RowFile::RowFile(const std::filesystem::path& path) : name(path.string()), text(read_text_file(path)) {}

RowFile::RowFile(std::string name, std::string text, std::string_view unit)
    : name(std::move(name)), text(std::move(text)), unit(unit) {}

bool is_plain_text(const std::filesystem::path& path) { return strcasecmp(path.extension().c_str(), ".txt") == 0; }

void for_each_json_line(const RowFile& file, int64_t max_rows, const RowVisitor& visit) {
  for_each_line(file, max_rows, false, [&](std::string_view line, const std::string& origin, bool /*has_break*/) {
    if (line[line.find_first_not_of(" \t")] != '{') {
      throw InputError(
          "{} is {}, but the file must be JSON Lines in UTF-8, with one {{...}} object on each line, or plain text "
          "named *.txt",
          origin, quote(line.substr(0, 60)));
    }
    visit({parse_json(line, origin), origin});
  });
}

void for_each_text_line(const RowFile& file, int64_t max_rows, bool verbatim, const RowVisitor& visit) {
  for_each_line(file, max_rows, verbatim, [&](std::string_view line, const std::string& origin, bool has_break) {
    visit({{{"text", std::string(line) + (verbatim && has_break ? "\n" : "")}}, origin});
  });
}

}  // namespace partita
