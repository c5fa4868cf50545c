#include "io/table_records.h"

#include "core/error.h"

namespace partita {

std::optional<Record> RecordReader::next() {
  text_.clear();
  line_ = stream_.line();
  if (!stream_.append_line(text_, line_)) return std::nullopt;
  Record record{line_};
  for (size_t at = 0;; ++at) {
    record.cells.push_back(take_cell(at));
    if (at >= text_.size() || text_[at] == '\n') return record;
    if (record.cells.size() == kMostColumns) {
      throw InputError("{} has more than {} cells, which is the limit", file_.origin(line_), kMostColumns);
    }
  }
}

std::optional<std::string> RecordReader::take_cell(size_t& at) {
  const size_t first = after_spaces(at);
  if (text_[first] == '"') {
    if (std::optional<std::string> quoted = take_quoted(first, at)) return quoted;
  }
  const size_t start = skips_spaces_ ? first : at;
  for (at = first; !ends_cell(at);) ++at;
  return at == first ? std::nullopt : std::optional(text_.substr(start, at - start));
}

// Tables with tabs, or with one column, are often written without quoting. There, a quote that closes before the
// cell does is part of its text, and this returns none.
std::optional<std::string> RecordReader::take_quoted(size_t opening, size_t& at) {
  const size_t known = text_.size();
  std::string cell;
  size_t next = opening + 1;
  for (;; ++next) {
    if (next == text_.size() && !stream_.append_line(text_, line_)) {
      throw InputError("{} opens a quote that is never closed; close it, or write a quote in a text as two",
                       file_.origin(line_));
    }
    if (text_[next] == '"' && text_[++next] != '"') break;
    cell += text_[next];
  }
  const bool spans_lines = text_.size() > known;
  if (separator_ == '\t' && spans_lines && cell.find('\t') != std::string::npos) {
    throw InputError("{} opens a quote that takes in both tabs and further lines; quote that whole cell",
                     file_.origin(line_));
  }
  if (ends_cell(after_spaces(next))) {
    at = after_spaces(next);
    return cell;
  }
  if ((separator_ == '\t' || separator_ == '\n') && !spans_lines) return std::nullopt;
  throw InputError("{} has a quoted cell with text after its closing quote; write a quote in a text as two",
                   file_.origin(line_));
}

}  // namespace partita
