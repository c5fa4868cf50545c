#include "io/table_rows.h"

#include <strings.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "core/error.h"
#include "io/table_records.h"

namespace partita {
namespace {

using Cell = std::optional<std::string>;

std::string name_in(const Cell& cell) {
  const std::string text = cell.value_or("");
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

bool is_filled(const Cell& cell) { return cell && cell->find_first_not_of(" \t") != std::string::npos; }

int64_t count_filled(const Record& record) { return std::ranges::count_if(record.cells, is_filled); }

// The cells up to the last that is filled.
int64_t reach_of(const Record& record) {
  return record.cells.rend() - std::find_if(record.cells.rbegin(), record.cells.rend(), is_filled);
}

// One that is there twice counts once.
int64_t count_named(const Record& record, const std::vector<std::string>& names) {
  const auto place_of = [&](const Cell& cell) {
    const std::string name = name_in(cell);
    return std::ranges::find_if(names, [&](const auto& each) { return strcasecmp(each.c_str(), name.c_str()) == 0; });
  };
  std::set places{names.end()};
  for (const Cell& cell : record.cells) places.insert(place_of(cell));
  return std::ssize(places) - 1;
}

bool has_space_after_separator(const Record& record) {
  return record.cells.size() > 1 && record.cells[1].value_or("").starts_with(' ');
}

// And not like a sentence.
bool looks_like_name(const Cell& cell) {
  const std::string name = name_in(cell);
  return name.size() <= 60 && std::ranges::count(name, ' ') < 4 && name.find_first_of("\n!") == std::string::npos &&
         !name.ends_with('.') && !name.ends_with(':');
}

// The first records that are not empty, as one separator splits them.
struct Sample {
  Sample(const RowFile& file, char its_separator) : separator(its_separator) {
    constexpr size_t kRecords = 30;
    constexpr size_t kLongestKept = 200;
    RecordReader reader(file, separator);
    bool is_after_gap = false;
    try {
      for (auto record = reader.next(); record && records.size() < kRecords; record = reader.next()) {
        for (Cell& cell : record->cells) {
          if (cell && cell->size() > kLongestKept) cell = cell->substr(0, kLongestKept);
        }
        const bool is_empty = count_filled(*record) == 0;
        if (std::exchange(is_after_gap, is_empty) && !is_empty) after_gaps.insert(records.size());
        if (!is_empty) records.push_back(*std::move(record));
      }
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
      // Either the separator is another, or reading the rows will say so.
    }
  }

  int64_t rows_that_fit(size_t header) const {
    const auto fits = [&](const Record& row) { return row.cells.size() == records[header].cells.size(); };
    return std::count_if(records.begin() + header + 1, records.end(), fits);
  }

  // An empty line divides it from what is above, and not from what is below.
  bool starts_part(size_t index) const { return after_gaps.contains(index) && !after_gaps.contains(index + 1); }

  bool splits_most_below(size_t index) const {
    const auto below = std::span(records).subspan(index + 1);
    return 2 * std::ranges::count_if(below, [](const Record& row) { return row.cells.size() > 1; }) > std::ssize(below);
  }

  int64_t usual_reach() const {
    std::map<int64_t, int, std::greater<>> counts;
    for (const Record& record : records) ++counts[reach_of(record)];
    return std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
  }

  char separator;
  std::vector<Record> records;
  std::set<size_t> after_gaps;  // the records that follow an empty one
};

// Why a record is taken for the header, the surest first. A contested one has known names, right below what may be a
// header of other names.
enum class Evidence { two_names, lone_source, contested, one_name, shape, lone_shape, none };

Evidence judge_lone_header(const Sample& sample, size_t index, const ColumnNames& names, TableHint hint) {
  if (hint == TableHint::plain_text) return Evidence::none;
  const Cell& top = sample.records.front().cells.front();
  const bool top_is_name =
      hint == TableHint::table && looks_like_name(top) && name_in(top).find_first_of(" ,;|\t") == std::string::npos;
  if (index <= 2 && count_named(sample.records[index], names.sources) == 1) {
    if (index == 0 || !top_is_name || sample.starts_part(index)) return Evidence::lone_source;
    if (index == 1) return Evidence::contested;
  }
  return index == 0 && top_is_name ? Evidence::lone_shape : Evidence::none;
}

// Sentences have commas too, so in a text file only tabs may divide a header that is not plainly one.
bool may_be_sentence(const Sample& sample, size_t index, const ColumnNames& names, int64_t named) {
  if (sample.separator == '\t') return false;
  const Record& record = sample.records[index];
  const auto confirms = [&](const Cell& cell) { return names.confirms && names.confirms(name_in(cell)); };
  return index > 0 || has_space_after_separator(record) || (named < 2 && std::ranges::none_of(record.cells, confirms));
}

Evidence judge_header(const Sample& sample, size_t index, const ColumnNames& names, TableHint hint) {
  if (sample.separator == '\n') return judge_lone_header(sample, index, names, hint);
  const auto count_known = [&](const Record& line) {
    return count_named(line, names.sources) + count_named(line, names.others);
  };
  const Record& record = sample.records[index];
  const int64_t named = count_known(record);
  if (index > 0 && !sample.splits_most_below(index)) return Evidence::none;
  if (hint == TableHint::plain_text && may_be_sentence(sample, index, names, named)) return Evidence::none;

  // A title has fewer cells than the header. A record as wide may itself be the header, and this one a row.
  const int64_t filled = count_filled(record);
  const auto is_narrower = [&](const Record& title) {
    const bool heads_index = !is_filled(title.cells.front()) && count_filled(title) > 1;
    return count_filled(title) + (heads_index ? 1 : 0) < filled;
  };
  const auto is_caption = [&](const Record& title) {
    return is_narrower(title) || name_in(title.cells.front()).ends_with(':') ||
           (has_space_after_separator(title) && !has_space_after_separator(record));
  };
  const auto above = std::span(sample.records).first(index);
  const bool has_names = std::ranges::all_of(record.cells, looks_like_name);
  if (named >= 2 && (has_names || hint == TableHint::table)) {
    if (std::ranges::all_of(above, is_caption) || sample.starts_part(index)) return Evidence::two_names;
    return index == 1 && count_known(above.front()) == 0 ? Evidence::contested : Evidence::none;
  }
  const bool is_widest = std::ranges::all_of(above, is_narrower);
  if (named == 1 && record.cells.size() > 1 && is_widest) {
    const int64_t rows = std::ssize(sample.records) - 1;
    const bool is_regular = index == 0 && has_names && rows > 0 && sample.rows_that_fit(0) == rows;
    if (hint != TableHint::plain_text || is_regular) return Evidence::one_name;
  }
  const bool has_shape = filled > 1 && is_widest && has_names && reach_of(record) >= sample.usual_reach();
  return hint == TableHint::table && has_shape ? Evidence::shape : Evidence::none;
}

TableLayout layout_of(const RowFile& file, const Record& header, char separator) {
  TableLayout layout{separator, header.line};
  std::set<std::string> taken;
  for (const Cell& cell : header.cells) {
    const std::string& name = layout.columns.emplace_back(name_in(cell));
    if (!name.empty() && !taken.insert(name).second) {
      throw InputError("{} names the column {} twice; rename one", file.origin(header.line), quote(name));
    }
  }
  layout.skips_spaces = has_space_after_separator(header);
  return layout;
}

bool repeats_header(const Record& record, const TableLayout& layout) {
  const auto is_name = [](const Cell& cell, const std::string& name) { return cell.value_or("") == name; };
  return layout.columns.size() > 1 && std::ranges::equal(record.cells, layout.columns, is_name);
}

}  // namespace

std::optional<TableLayout> find_table(const RowFile& file, const ColumnNames& names, TableHint hint) {
  std::optional<std::pair<Record, char>> header;
  std::optional<Record> lone_name;
  std::pair best{Evidence::none, int64_t{0}};
  const std::string_view separators = file.has_extension({".csv"}) ? ",;\t|\n" : "\t,;|\n";
  for (const char separator : separators) {
    const Sample sample(file, separator);
    Evidence surest = Evidence::none;
    for (size_t index = 0; index < sample.records.size(); ++index) {
      const Evidence evidence = judge_header(sample, index, names, hint);
      if (evidence >= surest) continue;
      surest = evidence;
      if (evidence == Evidence::lone_shape) lone_name = sample.records[index];
      if (const std::pair rank{evidence, -sample.rows_that_fit(index)}; rank < best) {
        best = rank;
        header = {sample.records[index], separator};
      }
    }
  }
  if (!header) return std::nullopt;
  if (best.first == Evidence::contested) {
    throw InputError(
        "{} may be the header or the first row; remove the line above it if that is a title, or else name its columns "
        "with text_column and target_column",
        file.origin(header->first.line));
  }
  if (best.first == Evidence::shape && lone_name && lone_name->line + 1 == header->first.line) {
    throw InputError("{} may be a title or the name of the only column; remove it, or set text_column",
                     file.origin(lone_name->line));
  }
  TableLayout layout = layout_of(file, header->first, header->second);
  layout.is_guess = best.first >= Evidence::shape;
  return layout;
}

int64_t for_each_table_row(const RowFile& file, const TableLayout& layout, int64_t max_rows, const RowVisitor& visit) {
  const std::vector<std::string>& columns = layout.columns;
  const int64_t named =
      columns.rend() - std::find_if(columns.rbegin(), columns.rend(), std::mem_fn(&std::string::size));
  RecordReader reader(file, layout.separator, layout.skips_spaces);
  RowCounter rows(max_rows, visit);
  while (rows.wants_more()) {
    std::optional<Record> record = reader.next();
    if (!record) break;
    if (record->line <= layout.header_line) continue;
    if (count_filled(*record) == 0 || repeats_header(*record, layout)) {
      rows.add_empty();
      continue;
    }
    const int64_t cells = std::ssize(record->cells);
    if (cells < named || (cells > std::ssize(columns) && reach_of(*record) > named)) {
      throw InputError("{} has {} cell{}, but the header on line {} has {}; put quotes around a text that holds {}",
                       file.origin(record->line), cells, cells == 1 ? "" : "s", layout.header_line, columns.size(),
                       cells < named ? "a line break" : quote(std::string(1, layout.separator)));
    }
    Json::object_t row;
    row.reserve(named);
    for (int64_t column = 0; column < named; ++column) {
      Cell& cell = record->cells[column];
      if (!columns[column].empty()) row.emplace_back(columns[column], cell ? Json(*std::move(cell)) : Json());
    }
    rows.add({std::move(row), file.origin(record->line)});
  }
  return rows.empty_rows();
}

}  // namespace partita
