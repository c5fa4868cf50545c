#pragma once

#include <filesystem>

#include "io/json.h"

namespace partita {

// The vocabulary of vocab.json and merges.txt, in the form of a tokenizer.json that has only a model.
Json convert_byte_level_files(const std::filesystem::path& vocabulary, const std::filesystem::path& merges);

}  // namespace partita
