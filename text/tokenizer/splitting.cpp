#include "text/tokenizer/splitting.h"

#include "text/unicode.h"

namespace partita {
namespace {

bool joins(SplitBehavior behavior, bool left_is_match, bool right_is_match) {
  if (behavior == SplitBehavior::kMergedWithPrevious) return !left_is_match && right_is_match;
  if (behavior == SplitBehavior::kMergedWithNext) return left_is_match && !right_is_match;
  return behavior == SplitBehavior::kContiguous && left_is_match == right_is_match;
}

}  // namespace

SplitBehavior read_split_behavior(const Settings& name) {
  const std::string text = name.text_or("Isolated");
  if (text == "Removed") return SplitBehavior::kRemoved;
  if (text == "Isolated") return SplitBehavior::kIsolated;
  if (text == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (text == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  if (text == "Contiguous") return SplitBehavior::kContiguous;
  name.refuse_unsupported("Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous");
}

std::vector<Regex::Match> find_characters(std::string_view text, bool (*test)(std::string_view)) {
  std::vector<Regex::Match> matches;
  size_t at = 0;
  for (const std::string_view character : characters_of(text)) {
    if (test(character)) matches.push_back({at, at + character.size()});
    at += character.size();
  }
  return matches;
}

std::vector<std::string_view> split(std::string_view text, const std::vector<Regex::Match>& matches,
                                    SplitBehavior behavior, bool invert) {
  std::vector<std::string_view> parts;
  size_t done = 0;
  bool last_was_match = false;
  const auto take_until = [&](size_t end, bool is_match) {
    if (!parts.empty() && joins(behavior, last_was_match, is_match)) {
      parts.back() = text.substr(done - parts.back().size(), parts.back().size() + end - done);
    } else if (!is_match || behavior != SplitBehavior::kRemoved) {
      parts.push_back(text.substr(done, end - done));
    }
    done = end;
    last_was_match = is_match;
  };
  for (const auto [begin, end] : matches) {
    if (begin > done) take_until(begin, invert);
    take_until(end, !invert);
  }
  if (done < text.size()) take_until(text.size(), invert);
  std::erase(parts, std::string_view());
  return parts;
}

}  // namespace partita
