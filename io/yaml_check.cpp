#include "io/yaml_check.h"

#include <algorithm>
#include <vector>

#include "core/error.h"

namespace partita {
namespace {

// Finds where each scalar starts and ends, and leaves the rest of the grammar to the parser. It quotes no text, which
// may be a secret.
class YamlChecker {
 public:
  YamlChecker(std::string_view text, std::string_view origin) : text_(text), origin_(origin) {}

  void check() {
    // The parser takes these for an escape and for the end of the file.
    if (const size_t odd = text_.find_first_of(std::string_view("\0\4", 2)); odd != std::string_view::npos) {
      refuse(odd, "it holds a control character");
    }
    for (size_t line = 0; line < text_.size(); line = at_ + 1) {
      indent_ = indent_of(line);
      first_token_ = at_ = line + indent_;
      if (indent_ == 0 && is_in(at_, "%")) at_ = end_of_line(at_);
      if (const auto marker = text_.substr(line, 3); marker == "---" || marker == "...") {
        at_ += 3;
        parent_ = -1;
      }
      while (at_ < text_.size() && text_[at_] != '\n') pass_token();
    }
    if (!brackets_.empty()) refuse(brackets_.back(), "its bracket is never closed");
  }

 private:
  static constexpr std::string_view kBlanks = " \t\n";

  bool is_in(size_t at, std::string_view letters) const {
    return letters.find(at < text_.size() ? text_[at] : '\n') != std::string_view::npos;
  }
  size_t next_of(std::string_view letters, size_t from) const {
    return std::min(text_.find_first_of(letters, from), text_.size());
  }
  size_t past(std::string_view letters, size_t from) const {
    return std::min(text_.find_first_not_of(letters, from), text_.size());
  }
  size_t end_of_line(size_t from) const { return next_of("\n", from); }
  int64_t indent_of(size_t line) const { return static_cast<int64_t>(past(" \t", line) - line); }
  bool is_blank(size_t line) const { return is_in(line + indent_of(line), "\n"); }
  bool is_within_value(size_t line) const {
    return line < text_.size() && (is_blank(line) || indent_of(line) > parent_);
  }

  [[noreturn]] void refuse(size_t at, std::string_view cause) const {
    throw InputError("{}, line {} is not valid YAML: {}", origin_,
                     1 + std::count(text_.begin(), text_.begin() + at, '\n'), cause);
  }

  void pass_token() {
    const bool in_block = brackets_.empty();
    if (is_in(at_, "#")) {
      at_ = end_of_line(at_);
    } else if (is_in(at_, "[{")) {
      brackets_.push_back(at_++);
    } else if (is_in(at_, "]}") && !in_block) {
      brackets_.pop_back();
      ++at_;
    } else if (is_in(at_, in_block ? " \t" : " \t,:")) {
      ++at_;
    } else if (is_in(at_, "-?:") && is_in(at_ + 1, kBlanks)) {
      const size_t next = past(" ", at_ + 1);
      if (in_block) parent_ = indent_;
      // The keys of a list's item line up after its dash.
      if (at_ == first_token_ || is_in(at_, "-")) indent_ += static_cast<int64_t>(next - at_);
      at_ = next;
    } else if (is_in(at_, "&*!")) {
      at_ = next_of(in_block ? kBlanks : " \t\n,]}", at_);
    } else if (is_in(at_, "|>") && in_block) {
      for (at_ = end_of_line(at_); is_within_value(at_ + 1);) at_ = end_of_line(at_ + 1);
    } else if (is_in(at_, "\"'")) {
      pass_quoted();
    } else {
      pass_plain();
    }
  }

  // Its further lines must be indented, so a later value's quote cannot close it.
  void pass_quoted() {
    const size_t start = at_;
    const std::string_view mark = text_.substr(start, 1);
    for (++at_; at_ < text_.size(); ++at_) {
      const std::string_view pair = text_.substr(at_, 2);
      if (mark == "'" ? pair == "''" : pair == "\\\"" || pair == "\\\\") {
        ++at_;
      } else if (is_in(at_, mark)) {
        ++at_;
        return;
      } else if (is_in(at_, "\n") && !is_within_value(at_ + 1)) {
        const size_t first = past(" \t", at_ + 1);
        if (!is_in(first, mark) || !is_in(past(" \t", first + 1), "\n")) break;
      }
    }
    refuse(start, "its quote is not closed; close it, and indent any further lines of the text");
  }

  void pass_plain() {
    const size_t start = at_;
    const auto ends_here = [&] {
      return is_in(at_, brackets_.empty() ? "\n" : "\n,[]{}") || (is_in(at_, ":") && is_in(at_ + 1, kBlanks)) ||
             (is_in(at_, "#") && is_in(at_ - 1, kBlanks));
    };
    for (++at_; !ends_here();) ++at_;
    if (!brackets_.empty() || is_in(at_, ":")) return;
    if (start == first_token_ && (parent_ < 0 || indent_ <= parent_)) {
      refuse(start, "write a key, a colon, a space and then the value");
    }
    for (at_ = end_of_line(at_); is_within_value(at_ + 1); at_ = end_of_line(at_ + 1)) {
      const size_t word = past(" \t", at_ + 1);
      const size_t end = past("abcdefghijklmnopqrstuvwxyz0123456789_", word);
      if (end > word && is_in(past(" ", end), ":=") && !text_.substr(end).starts_with("://")) {
        refuse(word, "it would join the value above it; start a key at the margin, and put a space after its colon");
      }
    }
  }

  std::string_view text_;
  std::string_view origin_;
  size_t at_ = 0;
  size_t first_token_ = 0;  // of the line
  int64_t indent_ = 0;      // of the line
  int64_t parent_ = -1;     // the indent of the last key or list item
  std::vector<size_t> brackets_;
};

}  // namespace

void check_yaml(std::string_view text, std::string_view origin) { YamlChecker(text, origin).check(); }

}  // namespace partita
