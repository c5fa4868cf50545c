#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "text/field.h"
#include "text/tokenizer_class.h"

namespace partita {

// The stages that transformers builds from a SentencePiece model, in the form of tokenizer.json.
struct ConvertedModel {
  nlohmann::json stages;   // without added tokens and post-processor
  nlohmann::json symbols;  // the pieces that are matched whole, in the form of "added_tokens"
};

// `config` is tokenizer_config.json or null.
ConvertedModel convert_t5_model(const std::filesystem::path& path, const Field& config);

// For kLlama and kGeneric.
ConvertedModel convert_bpe_model(const std::filesystem::path& path, const Field& config, TokenizerClass kind);

}  // namespace partita
