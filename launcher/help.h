#pragma once

#include <string>

// Both are made from the one list of keys.
namespace partita {

std::string help_text();

// docs/keys.md
std::string key_reference();

}  // namespace partita
