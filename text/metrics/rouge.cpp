#include "text/metrics/rouge.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/error.h"
#include "text/ascii.h"
#include "text/metrics/porter_stemmer.h"
#include "text/metrics/sentences.h"
#include "text/unicode.h"
#include "text/unicode_words.h"

namespace partita {
namespace {

// Words, or pairs of words, as numbers that are equal where the stems are.
using Words = std::vector<uint64_t>;
using StemNumbers = std::unordered_map<std::string, uint64_t>;

struct Summary {
  std::vector<Words> sentences;
  Words words;
};

// Lower case, with a space for whatever is not an ASCII letter or digit. Python's lower() takes two other letters to
// ASCII: the Kelvin sign, and the dotted capital I, whose dot becomes a combining mark and so ends the word.
std::string fold(std::string_view text) {
  constexpr std::string_view kKelvinSign = "\u212A";
  constexpr std::string_view kDottedCapitalI = "\u0130";
  std::string folded;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.starts_with(kKelvinSign)) {
      folded += 'k';
      text.remove_prefix(kKelvinSign.size() - 1);
    } else if (text.starts_with(kDottedCapitalI)) {
      folded += 'i';
    } else {
      folded += is_ascii_alphanumeric(text.front()) ? to_ascii_lower(text.front()) : ' ';
    }
  }
  return folded;
}

Summary read_summary(std::string_view text, RougeTokenizer tokenizer, StemNumbers& numbers) {
  constexpr size_t kLongestUnstemmed = 3;
  const bool keeps_scripts = tokenizer == RougeTokenizer::kUnicode;
  Summary summary;
  for (const std::string_view sentence : split_sentences(text, /*in_any_script=*/keeps_scripts)) {
    Words& words = summary.sentences.emplace_back();
    const std::string folded = keeps_scripts ? fold_case(sentence) : fold(sentence);
    for (const std::string_view word : split_unicode_words(folded)) {
      std::string stem(word);
      if (word.size() > kLongestUnstemmed && is_ascii(word)) stem = porter_stem(stem);
      words.push_back(numbers.try_emplace(stem, numbers.size()).first->second);
    }
    summary.words.insert(summary.words.end(), words.begin(), words.end());
  }
  return summary;
}

double f_measure(size_t hits, const Words& reference, const Words& prediction) {
  if (hits == 0) return 0;
  const double precision = static_cast<double>(hits) / static_cast<double>(prediction.size());
  const double recall = static_cast<double>(hits) / static_cast<double>(reference.size());
  return 2 * precision * recall / (precision + recall);
}

// A word counts as often as it is on the side that has fewer of it.
size_t count_shared(Words left, Words right) {
  std::sort(left.begin(), left.end());
  std::sort(right.begin(), right.end());
  Words shared;
  std::set_intersection(left.begin(), left.end(), right.begin(), right.end(), std::back_inserter(shared));
  return shared.size();
}

double overlap_score(const Words& reference, const Words& prediction) {
  return f_measure(count_shared(reference, prediction), reference, prediction);
}

Words bigrams(const Words& words) {
  Words pairs;
  for (size_t i = 1; i < words.size(); ++i) pairs.push_back(words[i - 1] << 32 | words[i]);
  return pairs;
}

// The positions in `reference` of a longest common subsequence. rougeLsum depends on which: like rouge-score, this
// walks back from the ends and gives up a reference word on a tie.
std::vector<size_t> common_subsequence(const Words& reference, const Words& prediction) {
  const size_t columns = prediction.size();
  std::vector<bool> skips_prediction(reference.size() * columns);
  std::vector<uint32_t> above(columns + 1), row(columns + 1);
  for (size_t i = 0; i < reference.size(); ++i) {
    for (size_t j = 0; j < columns; ++j) {
      row[j + 1] = reference[i] == prediction[j] ? above[j] + 1 : std::max(row[j], above[j + 1]);
      skips_prediction[i * columns + j] = row[j] > above[j + 1];
    }
    std::swap(above, row);
  }
  std::vector<size_t> positions;
  for (size_t i = reference.size(), j = columns; i > 0 && j > 0;) {
    if (reference[i - 1] == prediction[j - 1]) {
      positions.push_back(--i);
      --j;
    } else if (skips_prediction[(i - 1) * columns + j - 1]) {
      --j;
    } else {
      --i;
    }
  }
  return positions;
}

// The reference words that lie on their sentence's common subsequence with any predicted sentence.
Words covered_words(const Summary& reference, const Summary& prediction) {
  Words words;
  for (const Words& sentence : reference.sentences) {
    std::vector<bool> covered(sentence.size());
    for (const Words& predicted : prediction.sentences) {
      for (const size_t position : common_subsequence(sentence, predicted)) {
        if (!covered[position]) words.push_back(sentence[position]);
        covered[position] = true;
      }
    }
  }
  return words;
}

}  // namespace

RougeScores rouge(std::string_view reference, std::string_view prediction, RougeTokenizer tokenizer) {
  StemNumbers numbers;
  const Summary wanted = read_summary(reference, tokenizer, numbers);
  const Summary given = read_summary(prediction, tokenizer, numbers);
  return {.rouge1 = overlap_score(wanted.words, given.words),
          .rouge2 = overlap_score(bigrams(wanted.words), bigrams(given.words)),
          .rougeL = f_measure(common_subsequence(wanted.words, given.words).size(), wanted.words, given.words),
          .rougeLsum = f_measure(count_shared(covered_words(wanted, given), given.words), wanted.words, given.words)};
}

RougeScores rouge(const std::vector<std::string>& references, std::string_view prediction, RougeTokenizer tokenizer) {
  if (references.empty()) throw InputError("ROUGE needs a reference for each prediction");
  RougeScores best{};
  for (const std::string& reference : references) {
    const RougeScores scores = rouge(reference, prediction, tokenizer);
    for (const auto measure :
         {&RougeScores::rouge1, &RougeScores::rouge2, &RougeScores::rougeL, &RougeScores::rougeLsum}) {
      best.*measure = std::max(best.*measure, scores.*measure);
    }
  }
  return best;
}

}  // namespace partita
