#pragma once

#include <algorithm>
#include <string_view>

namespace partita {

// Unlike <cctype>, these do not depend on the locale.
inline char to_ascii_lower(char byte) {
  return 'A' <= byte && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
}
inline bool is_ascii_letter(char byte) { return 'a' <= to_ascii_lower(byte) && to_ascii_lower(byte) <= 'z'; }
inline bool is_ascii_digit(char byte) { return '0' <= byte && byte <= '9'; }
inline bool is_ascii_alphanumeric(char byte) { return is_ascii_letter(byte) || is_ascii_digit(byte); }
inline bool is_ascii(std::string_view text) {
  return std::ranges::none_of(text, [](char byte) { return (byte & 0x80) != 0; });
}

}  // namespace partita
