#pragma once

#include <string>

namespace partita {

// Porter's algorithm with NLTK's extensions, for a word of lower-case ASCII letters and digits.
std::string porter_stem(std::string word);

}  // namespace partita
