#include "io/json_rows.h"

#include "core/error.h"
#include "io/utf8.h"

namespace partita {
namespace {

bool is_gap(int letter) {
  return letter == ' ' || letter == '\t' || letter == '\n' ||
         (letter != EOF && kByteOrderMark.find(static_cast<char>(letter)) != std::string_view::npos);
}

std::string first_marks(const RowFile& file) {
  TextStream stream = file.open();
  std::string marks;
  for (int next = stream.take(); next != EOF && marks.size() < 3; next = stream.take()) {
    if (!is_gap(next)) marks += static_cast<char>(next);
  }
  return marks;
}

// Finds where each row ends, so that only one at a time is parsed.
class JsonRows {
 public:
  JsonRows(const RowFile& file, RowCounter& rows) : file_(file), stream_(file.open()), rows_(rows) {}

  void read() {
    const bool is_array = skip_gaps() == '[';
    if (is_array) stream_.take();
    for (int64_t number = 1; rows_.wants_more(); ++number) {
      const int next = skip_gaps();
      if (next == EOF && is_array) throw InputError("{} ends inside its array, so it is incomplete", file_.name());
      if (next == EOF) return;
      if (next == ']' && is_array) return finish_array();
      const int64_t line = stream_.line();
      const std::string origin = file_.origin(line) + (is_array ? fmt::format(" (row {})", number) : "");
      if (next != '{' && (next != '"' || !is_array)) {
        take_null(origin);
        continue;
      }
      Json row = parse_json(take_value(), origin);
      if (number == 1) has_row_to_a_line_ = !is_array && stream_.line() == line;
      rows_.add({row.is_string() ? Json{{"text", std::move(row)}} : std::move(row), origin});
    }
  }

 private:
  int skip_gaps() {
    for (bool is_blank = stream_.line() == 1 && !std::exchange(has_begun_, true);;) {
      const int next = stream_.peek();
      if (!is_gap(next) && next != ',') return next;
      if (stream_.take() == '\n' && std::exchange(is_blank, true)) rows_.add_empty();
    }
  }

  // An object or a text. One that is cut short is left for the parser to refuse.
  std::string take_value() {
    const int64_t line = stream_.line();
    std::string text;
    int64_t depth = 0;
    bool is_in_text = false;
    bool is_escaped = false;
    do {
      const int next = stream_.take();
      if (next == EOF || (next == '\n' && (is_in_text || has_row_to_a_line_))) break;
      text += static_cast<char>(next);
      stream_.check_length(text, line);
      if (std::exchange(is_escaped, false)) continue;
      if (next == '"') is_in_text = !is_in_text;
      if (is_in_text) {
        is_escaped = next == '\\';
      } else if (next == '{' || next == '[' || next == '}' || next == ']') {
        depth += next == '{' || next == '[' ? 1 : -1;
      } else if (text.ends_with("NaN")) {
        text.replace(text.size() - 3, 3, "null");
      }
    } while (depth > 0 || is_in_text);
    require_utf8(text, file_.name(), line);
    return text;
  }

  void take_null(const std::string& origin) {
    std::string start;
    while (start.size() < 60 && stream_.peek() != EOF && stream_.peek() != '\n') {
      start += static_cast<char>(stream_.take());
      if (start == "null") return rows_.add_empty();
    }
    throw InputError("{} is {}, but each row of JSON Lines or of a JSON array must be one {{...}} object", origin,
                     quote(start));
  }

  void finish_array() {
    stream_.take();
    if (skip_gaps() == EOF) return;
    throw InputError("{} comes after the end of the file's array; each row must be one {{...}} object",
                     file_.origin(stream_.line()));
  }

  const RowFile& file_;
  TextStream stream_;
  RowCounter& rows_;
  bool has_begun_ = false;
  bool has_row_to_a_line_ = false;  // a broken row then ends with its line
};

}  // namespace

bool opens_with_json_object(const RowFile& file) {
  const std::string marks = first_marks(file);
  return marks.starts_with("{\"") || marks == "[{\"";
}

bool may_be_json(const RowFile& file) { return first_marks(file).find_first_of("{[") == 0; }

int64_t for_each_json_row(const RowFile& file, int64_t max_rows, const RowVisitor& visit) {
  RowCounter rows(max_rows, visit);
  JsonRows(file, rows).read();
  return rows.empty_rows();
}

}  // namespace partita
