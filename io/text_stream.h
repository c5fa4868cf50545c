#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <streambuf>
#include <string>

namespace partita {

// A file's text, read as it is needed, with a count of its lines. Every kind of line end comes as \n.
class TextStream {
 public:
  static constexpr size_t kLongestRowMebibytes = 64;

  TextStream(std::unique_ptr<std::streambuf> bytes, std::string name)
      : bytes_(std::move(bytes)), name_(std::move(name)) {}

  // Both give EOF at the end.
  int peek() {
    const int next = bytes_->sgetc();
    return next == '\r' ? '\n' : next;
  }
  int take() {
    const int next = bytes_->sbumpc();
    if (next != '\r' && next != '\n') return next;
    if (next == '\r' && bytes_->sgetc() == '\n') bytes_->sbumpc();
    ++line_;
    return '\n';
  }

  // Appends the rest of the line with its \n, if it has one, less a byte-order mark. It must be UTF-8. Returns false
  // at the end.
  bool append_line(std::string& row, int64_t first_line);
  // Refuses a row, which began at `first_line`, once it passes the limit.
  void check_length(const std::string& row, int64_t first_line) const {
    if (row.size() > kLongestRowMebibytes << 20) refuse_long_row(first_line);
  }

  // The line of the next character, from 1.
  int64_t line() const { return line_; }
  const std::string& name() const { return name_; }

 private:
  [[noreturn]] void refuse_long_row(int64_t first_line) const;

  std::unique_ptr<std::streambuf> bytes_;
  std::string name_;
  int64_t line_ = 1;
};

}  // namespace partita
