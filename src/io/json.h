#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace partita {

// Objects keep their key order, at the price of linear look-up: use nlohmann::json for vocabularies.
using Json = nlohmann::ordered_json;

// Nesting past this is refused, since copying and printing a value recurse.
constexpr int kMaxNesting = 64;

// Parses `text`, which may hold comments. An InputError starts with `origin`.
Json parse_json(std::string_view text, std::string_view origin);

// A file that holds one JSON object.
Json read_json_object(const std::filesystem::path& path);

// A value as an error message quotes it: one line, cut if long.
std::string quote(const Json& value);

}  // namespace partita
