#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "text/field.h"

namespace partita {

// The tokenizer.json that transformers' T5Tokenizer builds from `spiece_model`, the files beside it and `config`, which
// is tokenizer_config.json or null.
nlohmann::json convert_t5_sentencepiece(const std::filesystem::path& spiece_model, const Field& config);

}  // namespace partita
