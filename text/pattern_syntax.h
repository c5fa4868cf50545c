#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace partita {

// Respells a pattern so that PCRE2 reads it as Oniguruma does in tokenizers: nested character classes, \s, \S, \p{L}
// and \p{N}. Nothing if a class is an intersection or nests a negated class, which PCRE2 cannot express.
std::optional<std::string> to_pcre2_syntax(std::string_view pattern);

}  // namespace partita
