#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "text/field.h"
#include "text/tokenizer_class.h"

namespace partita {

// The stages that transformers' kBart, kGpt2 or kQwen2 builds from vocab.json and merges.txt, in the form of
// tokenizer.json without added tokens and post-processor. `config` is tokenizer_config.json or null.
nlohmann::json convert_byte_level_files(const std::filesystem::path& vocabulary, const std::filesystem::path& merges,
                                        const Field& config, TokenizerClass kind);

}  // namespace partita
