#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "partita/types.h"

namespace partita {

// Nesting past this is refused, since copying and printing a value recurse.
constexpr int kMaxNesting = 64;
// Four times those of the largest tokenizers. A value takes many times its text's size in memory.
constexpr int64_t kMostJsonValues = 8'000'000;

struct JsonRules {
  bool refuses_repeated_keys = false;  // otherwise the last one counts
};

// Parses `text`, which may hold comments. An InputError starts with `origin`.
Json parse_json(std::string_view text, std::string_view origin, const JsonRules& rules = {});

// A file that holds one JSON object.
Json read_json_object(const std::filesystem::path& path);

// A value as a result file holds it: indented, with a final line break.
inline std::string as_text(const Json& object) { return object.dump(2) + "\n"; }

// A value as an error message quotes it: one line, without secrets, and cut if long.
std::string quote(const Json& value);

}  // namespace partita
