#include "text/metrics/bleu.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>

#include "core/error.h"
#include "text/ascii.h"
#include "text/replace_all.h"
#include "text/unicode.h"
#include "text/unicode_versions.h"

namespace partita {
namespace {

using Words = std::vector<std::string>;
using NgramCounts = std::map<Words, int64_t>;

// Python also counts the four ASCII separators.
bool is_python_space(std::string_view character) {
  return is_space(character) || (character.size() == 1 && '\x1C' <= character[0] && character[0] <= '\x1F');
}

std::string without_markup(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kPasses[] = {
      {"<skipped>", ""}, {"-\n", ""}, {"&quot;", "\""}, {"&amp;", "&"}, {"&lt;", "<"}, {"&gt;", ">"}};
  std::string result(text);
  for (const auto& [from, to] : kPasses) result = replace_all(result, from, to);
  return result;
}

// Puts spaces around one byte, the first or the second, of each pair that `matches`. Pairs do not overlap, which shows
// in runs such as "a..1".
template <typename Matches>
std::string detach_in_pairs(std::string_view text, size_t detached, Matches matches) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at + 1 == text.size() || !matches(text[at], text[at + 1])) {
      result += text[at];
      continue;
    }
    result +=
        detached == 0 ? std::string{' ', text[at], ' ', text[at + 1]} : std::string{text[at], ' ', text[at + 1], ' '};
    ++at;
  }
  return result;
}

// The rules of mteval-v13a.
std::string detach_punctuation(std::string_view sentence) {
  constexpr std::string_view kSymbols = "!\"#$%&()*+/:;<=>?@[\\]^_`{|}~";
  std::string text;
  for (const char byte : sentence) {
    text += kSymbols.find(byte) == std::string_view::npos ? std::string{byte} : std::string{' ', byte, ' '};
  }
  const auto is_mark = [](char byte) { return byte == '.' || byte == ','; };
  text = detach_in_pairs(text, 1, [&](char left, char right) { return !is_ascii_digit(left) && is_mark(right); });
  text = detach_in_pairs(text, 0, [&](char left, char right) { return is_mark(left) && !is_ascii_digit(right); });
  return detach_in_pairs(text, 1, [](char left, char right) { return is_ascii_digit(left) && right == '-'; });
}

// As sacrebleu's `zh` has it: with general punctuation and symbols, and without the characters past U+FFFF.
bool counts_as_chinese(std::string_view character) {
  constexpr CodeRange kRanges[] = {{0x2001, 0x2A6D}, {0x2E80, 0x2FDF}, {0x2FF0, 0x303F}, {0x3100, 0x312F},
                                   {0x31A0, 0x31EF}, {0x3200, 0x4DB5}, {0x4E00, 0x9FBB}, {0xF900, 0xFA2D},
                                   {0xFA30, 0xFA6A}, {0xFA70, 0xFAD9}, {0xFE10, 0xFE1F}, {0xFE30, 0xFE4F},
                                   {0xFF00, 0xFFEF}};
  return is_among(kRanges, first_code_point(character));
}

// The text with spaces around its words.
std::string set_apart(std::string_view text, BleuTokenizer tokenizer) {
  while (is_python_space(last_character(text))) text.remove_suffix(last_character(text).size());
  if (tokenizer == BleuTokenizer::k13a) return detach_punctuation(' ' + without_markup(text) + ' ');
  while (is_python_space(first_character(text))) text.remove_prefix(first_character(text).size());
  std::string spaced;
  for (const std::string_view character : characters_of(text)) {
    const char* gap = tokenizer == BleuTokenizer::kChar || counts_as_chinese(character) ? " " : "";
    spaced.append(gap).append(character).append(gap);
  }
  return tokenizer == BleuTokenizer::kChar ? spaced : detach_punctuation(spaced);
}

Words split_words(std::string_view sentence, BleuTokenizer tokenizer) {
  const std::string text = set_apart(sentence, tokenizer) + ' ';
  Words words(1);
  for (const std::string_view character : characters_of(text)) {
    if (!is_python_space(character)) {
      words.back() += character;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  words.pop_back();  // empty, since the text ends with a space
  return words;
}

NgramCounts count_ngrams(const Words& words) {
  NgramCounts counts;
  for (auto first = words.begin(); first != words.end(); ++first) {
    for (auto last = first; last != words.end() && size_t(last - first) < BleuCounts::kLongestNgram; ++last) {
      ++counts[Words(first, last + 1)];
    }
  }
  return counts;
}

}  // namespace

void BleuCounts::add(std::string_view prediction, const std::vector<std::string>& references, BleuTokenizer tokenizer) {
  const Words words = split_words(prediction, tokenizer);
  NgramCounts allowed;
  std::vector<int64_t> lengths;
  for (const std::string& reference : references) {
    const Words wanted = split_words(reference, tokenizer);
    lengths.push_back(std::ssize(wanted));
    for (const auto& [ngram, count] : count_ngrams(wanted)) allowed[ngram] = std::max(allowed[ngram], count);
  }
  // The closest length counts, and of two the shorter.
  reference_length += std::ranges::min(
      lengths, {}, [&](int64_t length) { return std::pair(std::abs(length - std::ssize(words)), length); });
  for (const auto& [ngram, count] : count_ngrams(words)) {
    predicted[ngram.size() - 1] += count;
    matched[ngram.size() - 1] += std::min(count, allowed[ngram]);
  }
}

double BleuCounts::score() const {
  if (matched.front() == 0 || predicted.back() == 0) return 0;
  double log_sum = 0;
  double smoothing = 1;
  for (size_t order = 0; order < kLongestNgram; ++order) {
    const auto total = static_cast<double>(predicted[order]);
    if (matched[order] == 0) smoothing *= 2;
    log_sum += std::log(matched[order] == 0 ? 100 / (smoothing * total) : 100.0 * matched[order] / total);
  }
  const double shortfall = static_cast<double>(reference_length) / static_cast<double>(predicted.front());
  return std::exp(std::min(0.0, 1 - shortfall)) * std::exp(log_sum / kLongestNgram);
}

double corpus_bleu(const std::vector<std::string>& predictions, const std::vector<std::vector<std::string>>& references,
                   BleuTokenizer tokenizer) {
  if (predictions.size() != references.size()) {
    throw InputError("BLEU has {} predictions, but references for {}", predictions.size(), references.size());
  }
  BleuCounts tally;
  for (size_t row = 0; row < predictions.size(); ++row) {
    if (references[row].empty()) throw InputError("BLEU needs a reference for prediction {}", row + 1);
    tally.add(predictions[row], references[row], tokenizer);
  }
  return tally.score();
}

}  // namespace partita
