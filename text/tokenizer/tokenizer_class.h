#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "io/settings.h"

namespace partita {

// The class that transformers' AutoTokenizer picks for a folder. The generic one runs the stages of tokenizer.json.
// Each other takes only the vocabulary from the files, and has stages and default special tokens of its own.
enum class TokenizerClass {
  kGeneric,
  kBart,
  kByT5,
  kCodeLlama,
  kGemma,
  kGpt2,
  kGptNeoX,
  kLlama,
  kM2m100,
  kMarian,
  kMbart,
  kMbart50,
  kNllb,
  kPegasus,
  kQwen2,
  kT5
};

// From tokenizer_config.json and config.json, either of which may be null. Refuses a class that is none of these.
TokenizerClass find_tokenizer_class(const Settings& config, const Settings& model_config);

// Whether transformers takes the model type's class, whichever the folder names.
bool overrules_class(const Settings& config, const Settings& model_config);

// As tokenizer_class spells it.
std::string name_of(TokenizerClass kind);

// The texts of "eos_token" and the like, where no file sets them.
Json default_tokens(TokenizerClass kind);

// By the same keys, the flags that the class gives a token which the files name by its text alone.
Json default_flags(TokenizerClass kind);

// The special tokens without a name that the class has, such as T5's "<extra_id_0>" and onwards. `config` is
// tokenizer_config.json or null.
std::vector<std::string> class_extra_tokens(TokenizerClass kind, const Settings& config);

// Those of Pegasus's that no text was trained with: "<unk_2>" and onwards.
std::vector<std::string> reserved_pegasus_tokens(const Settings& config);

}  // namespace partita
