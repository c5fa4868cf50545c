#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

namespace partita {

// Parses one of a tokenizer's JSON files, with decimals rounded as the tokenizers library rounds them.
nlohmann::json read_tokenizer_json(const std::filesystem::path& path);

// The same, or null where the file is absent.
nlohmann::json read_optional_tokenizer_json(const std::filesystem::path& path);

}  // namespace partita
