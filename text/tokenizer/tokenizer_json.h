#pragma once

#include <filesystem>
#include <string>

#include "io/settings.h"

namespace partita {

// Parses one of a tokenizer's JSON files.
Json read_tokenizer_json(const std::filesystem::path& path);
// The same for a file that a folder may lack, and which then reads as null.
Settings read_optional_file(const std::filesystem::path& path);

// An id or a count, from 0 to 2^31 - 1.
int32_t read_index(const Settings& value);
// A text of one character.
const std::string& read_character(const Settings& value);
// Base64 text, or a binary value.
std::string read_bytes(const Settings& value);

// An empty object with room for all the keys of a tokenizer.json or of its "model". An object that has to grow copies
// its values, and one of those is the vocabulary.
Json reserved_object();

// Rounds a tokenizer.json's Unigram scores as transformers' generic class does.
void round_scores(Json& stages);

}  // namespace partita
