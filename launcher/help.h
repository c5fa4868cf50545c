#pragma once

#include <string>
#include <string_view>

namespace partita {

std::string overview();

// The help of a command or of a key, or for "keys", every flag. Throws InputError for any other topic.
std::string help_on(const std::string& topic);

// Names the command that `word` is close to, if any.
[[noreturn]] void refuse_command(const std::string& word);

}  // namespace partita
