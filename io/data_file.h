#pragma once

#include "io/table_rows.h"

namespace partita {

// A data set's file, in whichever format its content and its name show: JSON, a table such as CSV, or plain text named
// *.txt.
class DataFile {
 public:
  // Detects the format, and throws InputError if it is none of those.
  DataFile(RowFile file, const ColumnNames& names);

  bool is_plain() const { return !is_json_ && !table_; }
  const std::optional<TableLayout>& table() const { return table_; }
  // Visits the first `max_rows`, and returns how many empty ones were passed over. With `verbatim`, plain text keeps
  // its blank lines and line breaks.
  int64_t read(int64_t max_rows, bool verbatim, const RowVisitor& visit) const;

 private:
  RowFile file_;
  bool is_json_ = false;
  std::optional<TableLayout> table_;
};

}  // namespace partita
