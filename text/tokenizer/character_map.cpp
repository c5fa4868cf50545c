#include "text/tokenizer/character_map.h"

#include <cstring>

#include "text/tokenizer/stages.h"
#include "text/tokenizer/tokenizer_json.h"
#include "text/unicode.h"

namespace partita {
namespace {

// A unit is either a leaf (top bit set, then a value) or a node (offset, leaf flag and label).
constexpr uint32_t kLeafBit = 1U << 31;
uint32_t label(uint32_t unit) { return unit & (kLeafBit | 0xFF); }
bool has_leaf(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t offset(uint32_t unit) { return (unit >> 10) << ((unit & 0x200) != 0 ? 8 : 0); }

}  // namespace

// Layout: the trie's size in bytes (32 bits, little-endian), the trie, the replacements.
CharacterMap::CharacterMap(const Settings& charsmap) {
  const std::string bytes = read_bytes(charsmap);
  uint32_t size = 0;
  if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
  if (size == 0 || size % sizeof(uint32_t) != 0 || size > bytes.size() - sizeof size) {
    charsmap.refuse("it is damaged: its table does not have the size it declares");
  }
  units_.resize(size / sizeof(uint32_t));
  std::memcpy(units_.data(), bytes.data() + sizeof size, size);
  replacements_ = bytes.substr(sizeof size + size);
  if (find_invalid_utf8(replacements_) != std::string::npos) charsmap.refuse("it is damaged: its text is not UTF-8");
  for (const uint32_t unit : units_) {
    const uint32_t start = unit & ~kLeafBit;
    if (start != unit && (start >= replacements_.size() || is_continuation_byte(replacements_[start]))) {
      charsmap.refuse("it is damaged: a rule points outside its text");
    }
    if (start != unit && strnlen(&replacements_[start], kLongestReplacement + 1) > kLongestReplacement) {
      charsmap.refuse("it is damaged: a rule's text is too long");
    }
  }
}

// SentencePiece takes the longest rule at each position. tokenizers, followed here, replaces a whole short grapheme by
// the rule for its shortest prefix, which can drop a combining mark, and maps longer graphemes character by character.
std::string CharacterMap::apply(std::string_view text) const {
  constexpr size_t kLongestWholeGrapheme = 5;
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    std::string_view grapheme = first_grapheme(text);
    text.remove_prefix(grapheme.size());
    if (grapheme.size() <= kLongestWholeGrapheme) {
      if (const auto replacement = replacement_of_shortest_prefix(grapheme)) {
        result += *replacement;
        continue;
      }
    }
    while (!grapheme.empty()) {
      const std::string_view character = first_character(grapheme);
      result += replacement_of_shortest_prefix(character).value_or(character);
      grapheme.remove_prefix(character.size());
    }
  }
  return result;
}

template <typename Visit>
void CharacterMap::for_each_rule(std::string_view text, Visit visit) const {
  uint32_t node = offset(units_[0]);
  for (size_t size = 0; size < text.size();) {
    const auto byte = static_cast<uint8_t>(text[size++]);
    node ^= byte;
    if (byte == 0 || node >= units_.size() || label(units_[node]) != byte) break;
    const uint32_t unit = units_[node];
    node ^= offset(unit);
    if (has_leaf(unit) && node < units_.size() && (units_[node] & kLeafBit) != 0) {
      visit(Rule{size, replacements_.c_str() + (units_[node] & ~kLeafBit)});
    }
  }
}

std::optional<std::string_view> CharacterMap::replacement_of_shortest_prefix(std::string_view text) const {
  std::optional<std::string_view> shortest;
  for_each_rule(text, [&](const Rule& rule) { shortest = shortest.value_or(rule.replacement); });
  return shortest;
}

std::optional<CharacterMap::Rule> CharacterMap::longest_rule(std::string_view text) const {
  std::optional<Rule> longest;
  for_each_rule(text, [&](const Rule& rule) {
    if (rule.size == text.size() || !is_continuation_byte(text[rule.size])) longest = rule;
  });
  return longest;
}

}  // namespace partita
