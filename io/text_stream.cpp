#include "io/text_stream.h"

#include "core/error.h"
#include "io/utf8.h"

namespace partita {

bool TextStream::append_line(std::string& row, int64_t first_line) {
  const size_t start = row.size();
  const int64_t number = line_;
  for (int next = take(); next != EOF; next = take()) {
    row += static_cast<char>(next);
    check_length(row, first_line);
    if (next == '\n') break;
  }
  // Files that were joined have one at each seam.
  if (row.compare(start, kByteOrderMark.size(), kByteOrderMark) == 0) row.erase(start, kByteOrderMark.size());
  require_utf8(std::string_view(row).substr(start), name_, number);
  return row.size() > start;
}

void TextStream::refuse_long_row(int64_t first_line) const {
  throw InputError("{}, line {} begins a row of more than {} MiB, which is the limit; is a quote or bracket left open?",
                   name_, first_line, kLongestRowMebibytes);
}

}  // namespace partita
