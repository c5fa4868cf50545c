#pragma once

#include <string_view>
#include <vector>

namespace partita {

// A sentence ends at a line break, or at '.', '!' or '?' before a space unless it closes a common abbreviation.
// The sentences view `text`; none is empty or starts with a space.
std::vector<std::string_view> split_sentences(std::string_view text);

}  // namespace partita
