#include "text/metrics/metric_tokenizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <optional>

#include "text/ascii.h"
#include "text/unicode.h"
#include "text/unicode_words.h"

namespace partita {
namespace {

std::string in_ascii_lower(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), to_ascii_lower);
  return lower;
}

// Frequent in English, and rare in other languages.
bool is_common_in_english(std::string_view word) {
  constexpr std::string_view kWords[] = {"and",  "are",  "at", "by",  "for",  "from",  "has",  "have", "he",
                                         "her",  "his",  "is", "it",  "not",  "of",    "she",  "that", "the",
                                         "they", "this", "to", "was", "were", "which", "with", "you"};
  return std::ranges::binary_search(kWords, in_ascii_lower(word));
}

// Words by what they say of their language. A number says nothing.
struct Census {
  int64_t latin = 0;     // with an ASCII letter
  int64_t english = 0;   // of those, the common ones
  int64_t accented = 0;  // of those, the ones with another letter too, less names
  int64_t other = 0;
  int64_t unspaced = 0;  // of the others
  int64_t han = 0;       // of those

  void add(std::string_view word) {
    if (std::ranges::any_of(word, is_ascii_letter)) {
      ++latin;
      english += is_common_in_english(word) ? 1 : 0;
      accented += !is_ascii(word) && utf8proc_isupper(first_code_point(word)) == 0 ? 1 : 0;
    } else if (!is_ascii(word)) {
      ++other;
      unspaced += is_unspaced(word) ? 1 : 0;
      han += is_han(word) ? 1 : 0;
    }
  }

  // English that quotes another script is still English.
  bool is_mostly(int64_t count) const {
    constexpr int64_t kEnglishWeight = 10;
    return count > latin + other - count + kEnglishWeight * english;
  }
};

// As sacrebleu chooses, with characters in the place of MeCab's words.
std::optional<BleuTokenizer> bleu_tokenizer_of(std::string_view language) {
  using enum BleuTokenizer;
  static const std::map<std::string, BleuTokenizer> kByLanguage = {
      {"zh", kZh},   {"zho", kZh},   {"chi", kZh},        {"cmn", kZh},  {"yue", kZh},   {"chinese", kZh},
      {"ja", kChar}, {"jpn", kChar}, {"japanese", kChar}, {"ko", kChar}, {"kor", kChar}, {"korean", kChar}};
  const auto found = kByLanguage.find(in_ascii_lower(language.substr(0, language.find_first_of("-_"))));
  return found == kByLanguage.end() ? std::nullopt : std::optional(found->second);
}

BleuTokenizer bleu_tokenizer_of(const Census& census) {
  if (!census.is_mostly(census.unspaced)) return BleuTokenizer::k13a;
  // Japanese has far more kana than this.
  return 10 * census.han >= 9 * census.unspaced ? BleuTokenizer::kZh : BleuTokenizer::kChar;
}

}  // namespace

std::string_view name_of(RougeTokenizer tokenizer) {
  return tokenizer == RougeTokenizer::kDefault ? "default" : "unicode";
}

std::string_view name_of(BleuTokenizer tokenizer) {
  return tokenizer == BleuTokenizer::k13a ? "13a" : tokenizer == BleuTokenizer::kZh ? "zh" : "char";
}

MetricTokenizers choose_metric_tokenizers(const std::vector<std::vector<std::string>>& references,
                                          std::string_view language) {
  Census all;
  bool has_other_script = false;
  for (const std::vector<std::string>& row : references) {
    for (const std::string& reference : row) {
      Census own;
      for (const std::string_view word : split_unicode_words(reference)) {
        own.add(word);
        all.add(word);
      }
      has_other_script |= own.is_mostly(own.other);
    }
  }
  // Two accented words may be loans, and so may one in a hundred.
  const bool is_accented = all.accented > std::max<int64_t>({2 * all.english, 2, all.latin / 100});
  const std::optional<BleuTokenizer> named = bleu_tokenizer_of(language);
  return {named || has_other_script || is_accented ? RougeTokenizer::kUnicode : RougeTokenizer::kDefault,
          named.value_or(bleu_tokenizer_of(all))};
}

}  // namespace partita
