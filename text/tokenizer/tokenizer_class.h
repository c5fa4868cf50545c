#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "io/settings.h"

namespace partita {

// The class that transformers' AutoTokenizer picks for a folder. The generic one runs the stages of tokenizer.json.
// Each other takes only the vocabulary from the files, and has stages and default special tokens of its own.
enum class TokenizerClass { kGeneric, kBart, kCodeLlama, kGemma, kGpt2, kGptNeoX, kLlama, kQwen2, kT5 };

// From tokenizer_config.json and config.json, either of which may be null. Refuses a class that is none of these.
TokenizerClass find_tokenizer_class(const Settings& config, const Settings& model_config);

// As tokenizer_class spells it.
std::string name_of(TokenizerClass kind);

// The texts of "eos_token" and the like, where no file sets them.
Json default_tokens(TokenizerClass kind);

// T5's "<extra_id_0>" and onwards. `config` is tokenizer_config.json or null.
std::vector<std::string> sentinel_tokens(const Settings& config);

}  // namespace partita
