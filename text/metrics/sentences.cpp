#include "text/metrics/sentences.h"

#include <algorithm>
#include <string>

#include "text/ascii.h"

namespace partita {
namespace {

constexpr std::string_view kAbbreviations[] = {"al.",  "approx.", "cf.",   "dr.",   "eq.",  "eqs.", "etc.",
                                               "fig.", "figs.",   "inc.",  "jr.",   "ltd.", "mr.",  "mrs.",
                                               "ms.",  "ph.d.",   "prof.", "resp.", "sr.",  "st.",  "vs."};

// Two or more letters, each with its full stop: "e.g.", "u.s.", "w.r.t.".
bool is_initialism(std::string_view word) {
  for (size_t i = 0; i < word.size(); ++i) {
    if (i % 2 == 0 ? !is_ascii_letter(word[i]) : word[i] != '.') return false;
  }
  return word.size() >= 4;
}

bool ends_in_abbreviation(std::string_view text) {
  const auto in_word = [](char byte) { return is_ascii_alphanumeric(byte) || byte == '.'; };
  std::string word(std::find_if_not(text.rbegin(), text.rend(), in_word).base(), text.end());
  std::transform(word.begin(), word.end(), word.begin(), to_ascii_lower);
  return is_initialism(word) || std::count(std::begin(kAbbreviations), std::end(kAbbreviations), word) > 0;
}

// Chinese and Japanese, Devanagari, Arabic and Urdu, Armenian, Ethiopic, Myanmar, Khmer and Tibetan.
bool ends_in_other_mark(std::string_view text) {
  constexpr std::string_view kMarks[] = {"\u3002", "\uFF01", "\uFF1F", "\u0964", "\u0965", "\u061F",
                                         "\u06D4", "\u0589", "\u1362", "\u104B", "\u17D4", "\u0F0D"};
  return std::ranges::any_of(kMarks, [&](std::string_view mark) { return text.ends_with(mark); });
}

}  // namespace

std::vector<std::string_view> split_sentences(std::string_view text, bool in_any_script) {
  std::vector<std::string_view> sentences;
  size_t start = 0;
  for (size_t at = 0; at <= text.size(); ++at) {
    if (in_any_script && ends_in_other_mark(text.substr(start, at - start))) {
      sentences.push_back(text.substr(start, at - start));
      start = at;
    }
    const std::string_view sentence = text.substr(start, at - start);
    const bool ends = at == text.size() || text[at] == '\n' || text[at] == '\r' ||
                      (text[at] == ' ' && (sentence.empty() || sentence.ends_with('!') || sentence.ends_with('?') ||
                                           (sentence.ends_with('.') && !ends_in_abbreviation(sentence))));
    if (!ends) continue;
    if (!sentence.empty()) sentences.push_back(sentence);
    start = at + 1;
  }
  return sentences;
}

}  // namespace partita
