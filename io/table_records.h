#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/row_files.h"

namespace partita {

// One row of a table, which may span lines. An empty cell has no value, unless it is quoted.
struct Record {
  int64_t line = 0;  // where it begins
  std::vector<std::optional<std::string>> cells;
};

// Splits a table into cells, as RFC 4180 does for commas.
class RecordReader {
 public:
  static constexpr size_t kMostColumns = 16'384;  // as in spreadsheets

  RecordReader(const RowFile& file, char separator, bool skips_spaces = false)
      : file_(file), stream_(file.open()), separator_(separator), skips_spaces_(skips_spaces) {}

  // The next record, or none at the end of the file.
  std::optional<Record> next();

 private:
  // Both move `at` to the cell's end.
  std::optional<std::string> take_cell(size_t& at);
  std::optional<std::string> take_quoted(size_t opening, size_t& at);
  bool ends_cell(size_t at) const { return at >= text_.size() || text_[at] == separator_ || text_[at] == '\n'; }
  size_t after_spaces(size_t at) const { return std::min(text_.find_first_not_of(' ', at), text_.size()); }

  const RowFile& file_;
  TextStream stream_;
  char separator_;
  bool skips_spaces_;
  std::string text_;  // the record's lines so far
  int64_t line_ = 0;
};

}  // namespace partita
