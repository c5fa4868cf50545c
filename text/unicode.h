#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/utf8.h"

namespace partita {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

// -1 where `text` does not start with a character.
int32_t first_code_point(std::string_view text);

std::string to_utf8(int32_t code);

// Puts one U+FFFD for each cut-off character and for each other byte that is not UTF-8.
std::string repair_utf8(std::string_view bytes);
// Puts `replacement` for each byte that is no part of a character.
std::string replace_invalid_bytes(std::string_view bytes, std::string_view replacement);

// The functions below require valid UTF-8.

inline bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

std::vector<std::string_view> characters_of(std::string_view text);

// These are empty only for empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
std::string_view first_grapheme(std::string_view text);

// Unicode's White_Space property, and the \w of Unicode regular expressions. Both are false for empty text.
bool is_space(std::string_view character);
bool is_word_character(std::string_view character);

// As tokenizers' Digits and Punctuation stages see them.
bool is_number(std::string_view character);
bool is_punctuation(std::string_view character);

// NFC, or NFKC with `compatibility`, as in tokenizers.
std::string compose(std::string_view text, bool compatibility);

// NFKC, with the case folded.
std::string fold_case(std::string_view text);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

}  // namespace partita
