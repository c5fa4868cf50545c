#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/settings.h"

namespace partita {

// SentencePiece's precompiled normalization rules: a double-array trie whose values point at replacement strings.
class CharacterMap {
 public:
  explicit CharacterMap(const Settings& charsmap);

  struct Rule {
    size_t size;  // of the text that it replaces
    std::string_view replacement;
  };

  std::string apply(std::string_view text) const;
  // For the start of `text`. It ends between two characters.
  std::optional<Rule> longest_rule(std::string_view text) const;

 private:
  // Calls visit(rule) for each one that starts `text`, shortest first.
  template <typename Visit>
  void for_each_rule(std::string_view text, Visit visit) const;
  std::optional<std::string_view> replacement_of_shortest_prefix(std::string_view text) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // valid UTF-8, each ended by a zero byte
};

}  // namespace partita
