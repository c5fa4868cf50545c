#pragma once

#include <string>
#include <string_view>

namespace partita {

// A stretch of text on its way through the tokenizer's stages. Always valid UTF-8.
struct Fragment {
  std::string text;
  bool starts_input = false;

  // `part` is a view into `text`.
  Fragment slice(std::string_view part) const {
    return {std::string(part), starts_input && part.data() == text.data()};
  }
};

}  // namespace partita
