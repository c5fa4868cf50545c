#pragma once

#include <string>

// Both are made from the keys' declarations.
namespace partita {

std::string help_text();

// docs/keys.md
std::string key_reference();

}  // namespace partita
