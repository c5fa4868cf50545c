#pragma once

#include <string>

#include "io/json.h"

namespace partita {

// One YAML document, whose scalars stay text. An InputError starts with `origin`.
Json parse_yaml(const std::string& text, const std::string& origin);

}  // namespace partita
