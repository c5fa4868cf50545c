#pragma once

#include <string_view>

namespace partita {

// Refuses, with its line, each slip that yaml-cpp would read without complaint as something else, or blame on another
// line: a quote or bracket left open, a key without its colon, a key that is indented into the value above it.
void check_yaml(std::string_view text, std::string_view origin);

}  // namespace partita
