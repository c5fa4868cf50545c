#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/settings.h"

namespace partita {

// Joins tokens into text.
class Decoder {
 public:
  using Tokens = std::vector<std::string>;

  // From tokenizer.json's "decoder".
  explicit Decoder(const Settings& stage);

  // Valid UTF-8, as the tokens must be.
  std::string join(Tokens tokens) const;

  // What `token` adds after other tokens, which may be part of a character.
  std::string bytes_of(const std::string& token) const;

 private:
  void add_stage(const Settings& stage);

  std::vector<std::function<void(Tokens&)>> steps_;
  bool has_byte_symbols_ = false;
  bool has_byte_pieces_ = false;
};

// transformers' clean_up_tokenization_spaces: drops the space before punctuation and English contractions.
std::string clean_up_spaces(std::string text);

}  // namespace partita
