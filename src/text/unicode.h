#pragma once

#include <cstddef>
#include <string_view>

namespace partita {

// The offset of the first byte that is not UTF-8, or npos. The functions below require valid UTF-8.
size_t find_invalid_utf8(std::string_view text);

inline bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

// These are empty only for empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
std::string_view first_grapheme(std::string_view text);

// Unicode's White_Space property, and the \w of Unicode regular expressions. Both are false for empty text.
bool is_space(std::string_view character);
bool is_word_character(std::string_view character);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

}  // namespace partita
