#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace partita {

// The end of a message about a word that is not `known`, as `; did you mean "top_p"?`. It offers the known word that a
// slip would explain, or else a few of which the word is a part. It is empty if none is that close.
std::string suggest(std::string_view word, const std::vector<std::string_view>& known);

}  // namespace partita
