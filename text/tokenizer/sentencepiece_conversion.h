#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "text/tokenizer/field.h"

namespace partita {

// What transformers takes from a SentencePiece model, in the form of tokenizer.json.
struct ConvertedModel {
  nlohmann::json stages;   // the vocabulary, and the normalizer
  nlohmann::json symbols;  // the pieces that are matched whole, in the form of "added_tokens"
};

// `config` is tokenizer_config.json or null.
ConvertedModel convert_t5_model(const std::filesystem::path& path, const Field& config);

ConvertedModel convert_bpe_model(const std::filesystem::path& path);

}  // namespace partita
