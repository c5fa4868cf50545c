#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace partita {

// The tokens by which a tokenizer for translation tells its model the languages.
struct LanguageCodes {
  enum class Place {
    kNone,
    kBeforeText,  // of each source and target
    kAfterEnd,    // the same, after the end token
    kInSource,    // the target's, as the first word of the source's text, as in ">>fr<< Hello"
  };

  Place place = Place::kNone;
  bool starts_decoder = false;                // the target's code is the decoder's first input, not its first output
  std::map<std::string, std::string> tokens;  // by code: "fr" gives "__fr__"
  std::optional<std::string> source, target;  // as tokenizer_config.json has them

  bool frames_texts() const { return place == Place::kBeforeText || place == Place::kAfterEnd; }

  // The code that `name` stands for: itself, its token, or the only code that is the same language with or without a
  // part after "_", as "en" and "en_XX" are.
  std::optional<std::string> find(const std::string& name) const;
};

// The ">>fr<<" with which `text` starts, or empty.
std::string_view opening_code(std::string_view text);

}  // namespace partita
