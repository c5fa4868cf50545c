#include "io/data_file.h"

#include "core/error.h"
#include "io/json_rows.h"

namespace partita {

DataFile::DataFile(RowFile file, const ColumnNames& names) : file_(std::move(file)) {
  const TableHint hint = file_.has_extension({".txt"})                   ? TableHint::plain_text
                         : file_.has_extension({".csv", ".tsv", ".tab"}) ? TableHint::table
                                                                         : TableHint::none;
  is_json_ = hint == TableHint::none ? may_be_json(file_) : opens_with_json_object(file_);
  if (is_json_) return;
  table_ = find_table(file_, names, hint);
  if (table_ || hint == TableHint::plain_text) return;
  // An empty file has no line to refuse, and no rows.
  for_each_text_line(file_, 1, /*verbatim=*/false, [&](const Settings& line) {
    throw InputError("{} is {}, but {}", line.origin(), quote(line.values()["text"]),
                     hint == TableHint::table
                         ? "a table needs a header that names its columns, such as text,summary"
                         : "the file must be JSON Lines, a JSON array, a table named *.csv or *.tsv, or plain text "
                           "named *.txt");
  });
}

int64_t DataFile::read(int64_t max_rows, bool verbatim, const RowVisitor& visit) const {
  if (is_json_) return for_each_json_row(file_, max_rows, visit);
  if (table_) return for_each_table_row(file_, *table_, max_rows, visit);
  return for_each_text_line(file_, max_rows, verbatim, visit);
}

}  // namespace partita
