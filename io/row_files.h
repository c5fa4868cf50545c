#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "io/settings.h"
#include "io/text_stream.h"

// Files of rows. A row's origin is "<file>, line <n>".
namespace partita {

// Receives one row of a data file, as an object with a key for each column.
using RowVisitor = std::function<void(const Settings&)>;

// A data file that can be read any number of times, even if it is a pipe. Only a pipe's text is held in memory.
class RowFile {
 public:
  explicit RowFile(const std::filesystem::path& path);
  // Text that is in memory already. `unit` is the word that origins have in place of "line", and must outlive this.
  RowFile(std::string name, std::string text, std::string_view unit);

  const std::string& name() const { return name_; }
  // Whether the name has one of these extensions, in any letter case, before any of gzip or zstd.
  bool has_extension(std::initializer_list<const char*> extensions) const;
  std::string origin(int64_t line) const;
  TextStream open() const;

 private:
  std::string name_;
  std::shared_ptr<const std::string> text_;
  std::string_view unit_ = "line";
};

// Counts the rows that a reader visits, and the empty ones before the last of those.
class RowCounter {
 public:
  RowCounter(int64_t max_rows, const RowVisitor& visit) : room_(max_rows), visit_(visit) {}

  bool wants_more() const { return room_ > 0; }
  // Visits the row, unless it has nothing but nulls and so counts as empty.
  void add(const Settings& row);
  void add_empty() { ++trailing_; }
  int64_t empty_rows() const { return empty_rows_; }

 private:
  int64_t room_;
  const RowVisitor& visit_;
  int64_t empty_rows_ = 0;
  int64_t trailing_ = 0;
};

// Visits the first `max_rows` lines that are not blank, each as the column "text", and returns how many were passed
// over. With `verbatim`, blank lines and line breaks are kept.
int64_t for_each_text_line(const RowFile& file, int64_t max_rows, bool verbatim, const RowVisitor& visit);

}  // namespace partita
