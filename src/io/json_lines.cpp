#include "io/json_lines.h"

#include <algorithm>

#include "core/error.h"
#include "io/files.h"

namespace partita {

void for_each_json_line(const std::filesystem::path& path, int64_t max_rows,
                        const std::function<void(const Settings&)>& visit) {
  const std::string text = read_text_file(path);
  int64_t rows = 0;
  int64_t number = 0;
  for (size_t start = 0; start < text.size() && rows < max_rows;) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = std::string_view(text).substr(start, end - start);
    start = end + 1;
    ++number;
    const size_t first = line.find_first_not_of(" \t\r");
    if (first == std::string_view::npos) continue;
    std::string origin = fmt::format("{}, line {}", path.string(), number);
    if (line[first] != '{') {
      throw InputError("{} is {}, but the file must be JSON Lines in UTF-8: one {{...}} object on each line", origin,
                       quote(line.substr(0, 60)));
    }
    Json row = parse_json(line, origin);
    visit(Settings(std::move(row), std::move(origin)));
    ++rows;
  }
}

}  // namespace partita
