#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/row_files.h"

// Tables with a header, as people and spreadsheets save them.
namespace partita {

// The names that a reader looks for, in any letter case.
struct ColumnNames {
  std::vector<std::string> sources;  // one of these may be a table's only column
  std::vector<std::string> others;
  // Whether a further name shows that a line of a text file is a header. May be empty.
  std::function<bool(const std::string&)> confirms;
};

// How a table is written, as find_table detects it.
struct TableLayout {
  char separator = ',';  // \n for a single column
  int64_t header_line = 1;
  std::vector<std::string> columns;  // empty where a column has no name, as pandas' index
  bool skips_spaces = false;         // after a separator, since the header has some there
  bool is_guess = false;             // the header has none of the wanted names
};

// How sure a header must be, by what the file's name suggests.
enum class TableHint { plain_text, none, table };

// Finds the separator, and the header below any title.
std::optional<TableLayout> find_table(const RowFile& file, const ColumnNames& names, TableHint hint);

// Visits the first `max_rows`, and returns how many empty ones and repeated headers were passed over. An empty cell is
// null, unless it is quoted.
int64_t for_each_table_row(const RowFile& file, const TableLayout& layout, int64_t max_rows, const RowVisitor& visit);

}  // namespace partita
