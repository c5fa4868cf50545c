#pragma once

#include <string_view>
#include <vector>

namespace partita {

// A sentence ends at a line break, or at '.', '!' or '?' before a space unless it closes a common abbreviation.
// With `in_any_script`, it also ends at other scripts' marks, such as the ideographic full stop and the danda.
// The sentences view `text`; none is empty or starts with a space.
std::vector<std::string_view> split_sentences(std::string_view text, bool in_any_script = false);

}  // namespace partita
