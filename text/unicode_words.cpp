#include "text/unicode_words.h"

#include <utf8proc.h>

#include "text/unicode.h"
#include "text/unicode_versions.h"

namespace partita {

bool is_han(std::string_view word) {
  constexpr CodeRange kHan[] = {
      {0x3005, 0x3007}, {0x3400, 0x4DBF}, {0x4E00, 0x9FFF}, {0xF900, 0xFAFF}, {0x20000, 0x3FFFF}};
  return is_among(kHan, first_code_point(word));
}

bool is_unspaced(std::string_view word) {
  // Thai, Lao, Tibetan and Myanmar; Hangul's letters; Khmer; kana and Bopomofo; Yi; Hangul's syllables; narrow kana.
  constexpr CodeRange kOthers[] = {{0x0E00, 0x109F}, {0x1100, 0x11FF}, {0x1780, 0x17FF}, {0x3040, 0x31FF},
                                   {0xA000, 0xA4CF}, {0xAC00, 0xD7FF}, {0xFF66, 0xFF9F}};
  return is_han(word) || is_among(kOthers, first_code_point(word));
}

std::vector<std::string_view> split_unicode_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (const std::string_view character : characters_of(text)) {
    const char kind = utf8proc_category_string(first_code_point(character))[0];
    if (kind != 'L' && kind != 'N' && kind != 'M') continue;
    const bool follows_word = !words.empty() && words.back().end() == character.begin();
    if (follows_word && (kind == 'M' || (!is_unspaced(character) && !is_unspaced(words.back())))) {
      words.back() = {words.back().begin(), character.end()};
    } else if (kind != 'M') {
      words.push_back(character);
    }
  }
  return words;
}

}  // namespace partita
