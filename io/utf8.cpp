#include "io/utf8.h"

#include <utf8proc.h>

#include <algorithm>

#include "core/error.h"

namespace partita {

size_t find_invalid_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  for (int64_t at = 0; at < std::ssize(text);) {
    int32_t code = 0;
    const int64_t size = bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, std::ssize(text) - at, &code);
    if (size < 0) return at;
    at += size;
  }
  return std::string_view::npos;
}

void require_utf8(std::string_view text, std::string_view file, int64_t first_line) {
  const size_t at = find_invalid_utf8(text);
  if (at == std::string_view::npos) return;
  throw InputError(
      "{}, line {} is not valid UTF-8; save the file as text in UTF-8, uncompressed unless it holds rows and is named "
      "*.gz or *.zst",
      file, first_line + std::count(text.begin(), text.begin() + at, '\n'));
}

}  // namespace partita
