#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "io/settings.h"
#include "text/tokenizer/tokenizer_class.h"

namespace partita {

// What a tokenizer's class and main file say of its added tokens.
struct ImpliedTokens {
  TokenizerClass kind = TokenizerClass::kGeneric;
  Settings saved;  // tokenizer.json's "added_tokens", or null
  Json defaults;   // the named tokens that no file sets
  Json symbols;    // a SentencePiece model's whole pieces, or null
};

// The added tokens that transformers gathers from a folder.
struct ConfiguredTokens {  // NOLINT(bugprone-exception-escape): destroying a JSON value may allocate
  // In the form of tokenizer.json's "added_tokens". Of two with one text, the first sets the id and the last the flags.
  Json list;
  std::map<std::string, std::string> named;  // the text of "eos_token" and the like, each of which is in `list`
  std::map<int32_t, std::string> numbered;   // the texts to which a file gives an id
};

// Also reads added_tokens.json and special_tokens_map.json. `config` is tokenizer_config.json or null.
ConfiguredTokens read_configured_tokens(const std::filesystem::path& folder, const Settings& config,
                                        const ImpliedTokens& implied);

}  // namespace partita
