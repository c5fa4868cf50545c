#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "text/field.h"
#include "text/tokenizer_class.h"

namespace partita {

// The added tokens that transformers gathers from a folder.
struct ConfiguredTokens {
  nlohmann::json list;                       // in the form of tokenizer.json's "added_tokens"
  std::map<std::string, std::string> named;  // the text of "eos_token" and the like, each of which is in `list`
};

// The tokens of `saved`, which is tokenizer.json's "added_tokens" or null, then those of `config`, which is
// tokenizer_config.json or null, of added_tokens.json and of special_tokens_map.json. `defaults` gives the named tokens
// that no file sets. `symbols`, a list or null, counts unless `config` lists additional special tokens.
ConfiguredTokens read_configured_tokens(const std::filesystem::path& folder, const Field& config, const Field& saved,
                                        TokenizerClass defaults, const nlohmann::json& symbols);

}  // namespace partita
