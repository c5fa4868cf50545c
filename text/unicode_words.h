#pragma once

#include <string_view>
#include <vector>

// Words in any script, without a dictionary. Texts must be valid UTF-8.
namespace partita {

// Whether the word starts with a Chinese character.
bool is_han(std::string_view word);

// Whether it starts in a script whose words no spaces set apart, such as Han, kana and Thai. Hangul counts, since a
// Korean word takes its particles without a space.
bool is_unspaced(std::string_view word);

// Runs of letters and numbers with their marks. In an unspaced script, each letter with its marks is a word.
std::vector<std::string_view> split_unicode_words(std::string_view text);

}  // namespace partita
