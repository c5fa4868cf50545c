#include "text/metrics/porter_stemmer.h"

#include <span>
#include <string_view>

namespace partita {
namespace {

struct Rule {
  std::string_view from, to;
};

constexpr Rule kIrregularWords[] = {
    {"skies", "sky"},       {"sky", "sky"},         {"dying", "die"},     {"lying", "lie"},
    {"tying", "tie"},       {"news", "news"},       {"howe", "howe"},     {"innings", "inning"},
    {"inning", "inning"},   {"outings", "outing"},  {"outing", "outing"}, {"cannings", "canning"},
    {"canning", "canning"}, {"proceed", "proceed"}, {"exceed", "exceed"}, {"succeed", "succeed"}};

// Steps 2, 3 and 4. In each, only the longest suffix that matches is tried.
constexpr Rule kDoubleSuffixes[] = {{"ational", "ate"}, {"tional", "tion"}, {"enci", "ence"},   {"anci", "ance"},
                                    {"izer", "ize"},    {"bli", "ble"},     {"entli", "ent"},   {"eli", "e"},
                                    {"ousli", "ous"},   {"ization", "ize"}, {"ation", "ate"},   {"ator", "ate"},
                                    {"alism", "al"},    {"iveness", "ive"}, {"fulness", "ful"}, {"ousness", "ous"},
                                    {"aliti", "al"},    {"iviti", "ive"},   {"biliti", "ble"},  {"fulli", "ful"}};
constexpr Rule kDerivingSuffixes[] = {{"icate", "ic"}, {"ative", ""}, {"alize", "al"}, {"iciti", "ic"},
                                      {"ical", "ic"},  {"ful", ""},   {"ness", ""}};
constexpr Rule kLastSuffixes[] = {{"al"},   {"ance"}, {"ence"},  {"er"},   {"ic"},  {"able"},
                                  {"ible"}, {"ant"},  {"ement"}, {"ment"}, {"ent"}, {"ou"},
                                  {"ism"},  {"ate"},  {"iti"},   {"ous"},  {"ive"}, {"ize"}};

// 'v' for each vowel and 'c' for each consonant; y is a vowel after a consonant.
std::string shape(std::string_view word) {
  std::string kinds;
  for (const char letter : word) {
    const bool vowel =
        letter == 'y' ? kinds.ends_with('c') : std::string_view("aeiou").find(letter) != std::string::npos;
    kinds += vowel ? 'v' : 'c';
  }
  return kinds;
}

// Porter's m: how often a consonant follows a vowel.
int measure(std::string_view word) {
  const std::string kinds = shape(word);
  int count = 0;
  for (size_t at = kinds.find("vc"); at != std::string::npos; at = kinds.find("vc", at + 2)) ++count;
  return count;
}

bool ends_in_one_of(std::string_view word, std::string_view letters) {
  return !word.empty() && letters.find(word.back()) != std::string_view::npos;
}

bool ends_in_short_syllable(std::string_view word) {
  const std::string kinds = shape(word);
  return kinds == "vc" || (kinds.ends_with("cvc") && !ends_in_one_of(word, "wxy"));
}

std::string_view less(std::string_view word, size_t letters) { return word.substr(0, word.size() - letters); }

void drop(std::string& word, size_t letters) { word.resize(word.size() - letters); }

void replace_suffix(std::string& word, std::span<const Rule> rules, int least_measure) {
  Rule longest;
  for (const Rule& rule : rules) {
    if (word.ends_with(rule.from) && rule.from.size() > longest.from.size()) longest = rule;
  }
  if (measure(less(word, longest.from.size())) < least_measure) return;
  drop(word, longest.from.size());
  word += longest.to;
}

// Step 1a.
void strip_plural(std::string& word) {
  if (word.ends_with("sses") || (word.ends_with("ies") && word.size() != 4)) {
    drop(word, 2);
  } else if (word.ends_with('s') && !word.ends_with("ss")) {
    drop(word, 1);
  }
}

// Step 1b.
void strip_participle(std::string& word) {
  if (word.ends_with("ied")) return drop(word, word.size() == 4 ? 1 : 2);
  if (word.ends_with("eed")) return drop(word, measure(less(word, 3)) > 0 ? 1 : 0);
  const size_t suffix = word.ends_with("ed") ? 2 : word.ends_with("ing") ? 3 : 0;
  if (suffix == 0 || shape(less(word, suffix)).find('v') == std::string::npos) return;
  drop(word, suffix);
  if (less(word, 1).ends_with(word.back()) && shape(word).ends_with('c')) {
    if (!ends_in_one_of(word, "lsz")) drop(word, 1);
  } else if (word.ends_with("at") || word.ends_with("bl") || word.ends_with("iz") ||
             (measure(word) == 1 && ends_in_short_syllable(word))) {
    word += 'e';
  }
}

// Step 1c.
void turn_y_to_i(std::string& word) {
  if (word.size() > 2 && word.ends_with('y') && shape(less(word, 1)).ends_with('c')) word.back() = 'i';
}

// Step 2.
void shorten_double_suffix(std::string& word) {
  if (word.ends_with("alli") && measure(less(word, 4)) > 0) drop(word, 2);
  if (word.ends_with("logi") && measure(less(word, 3)) > 0) return drop(word, 1);
  replace_suffix(word, kDoubleSuffixes, 1);
}

// Step 4.
void strip_last_suffix(std::string& word) {
  if ((word.ends_with("sion") || word.ends_with("tion")) && measure(less(word, 3)) > 1) return drop(word, 3);
  replace_suffix(word, kLastSuffixes, 2);
}

// Step 5.
void tidy_ending(std::string& word) {
  if (word.ends_with('e')) {
    const std::string_view stem = less(word, 1);
    if (measure(stem) > (ends_in_short_syllable(stem) ? 1 : 0)) drop(word, 1);
  }
  if (word.ends_with("ll") && measure(less(word, 1)) > 1) drop(word, 1);
}

}  // namespace

std::string porter_stem(std::string word) {
  for (const Rule& irregular : kIrregularWords) {
    if (word == irregular.from) return std::string(irregular.to);
  }
  if (word.size() <= 2) return word;
  strip_plural(word);
  strip_participle(word);
  turn_y_to_i(word);
  shorten_double_suffix(word);
  replace_suffix(word, kDerivingSuffixes, 1);
  strip_last_suffix(word);
  tidy_ending(word);
  return word;
}

}  // namespace partita
