#pragma once

#include <vector>

#include "io/settings.h"
#include "text/tokenizer/language_codes.h"
#include "text/tokenizer/tokenizer_class.h"

// Which languages a tokenizer class has. `config` is tokenizer_config.json or null.
namespace partita {

// The language tokens that follow the pieces of the class's vocabulary, in the order of their ids. No file lists them.
std::vector<std::string> appended_language_tokens(TokenizerClass kind, const Settings& config);

// NLLB's and Marian's codes are found among `tokens`, the texts to which the folder's files give an id.
LanguageCodes read_language_codes(TokenizerClass kind, const Settings& config, const std::vector<std::string>& tokens);

}  // namespace partita
