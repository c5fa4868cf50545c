#pragma once

#include <optional>
#include <string>

#include "text/field.h"

namespace partita {

// The class that transformers' AutoTokenizer picks for a folder. It gives default special tokens, and the stages where
// there is no tokenizer.json.
enum class TokenizerClass {
  kGeneric,  // transformers' own class for a folder that names none
  kUnknown,  // a named class that is none of those below
  kBart,
  kGpt2,
  kLlama,
  kQwen2,
  kT5
};

// From tokenizer_config.json and config.json, either of which may be null.
TokenizerClass find_tokenizer_class(const Field& config, const Field& model_config);

// The class's default for a key such as "eos_token".
std::optional<std::string> default_token(TokenizerClass kind, const std::string& key);

}  // namespace partita
