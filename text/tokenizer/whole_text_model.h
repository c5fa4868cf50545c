#pragma once

#include <string>
#include <vector>

#include "text/tokenizer/subword_model.h"

namespace partita {

// The model of a tokenizer that has no stages. Its "word" is all the text between two added tokens, and it decodes too.
class WholeTextModel : public SubwordModel {
 public:
  // Valid UTF-8, as the tokens must be.
  virtual std::string join(const std::vector<std::string>& tokens) const = 0;

  // What `token` adds after other tokens, which may be part of a character.
  virtual std::string bytes_of(const std::string& token) const = 0;
};

}  // namespace partita
