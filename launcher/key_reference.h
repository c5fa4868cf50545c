#pragma once

#include <string>

#include "runtime/job/key.h"

// All are made from the keys' declarations.
namespace partita {

// For a terminal: one key, and all that Partita applies.
std::string describe_flag(const Key& key);
std::string list_flags();

// docs/keys.md
std::string key_reference();

}  // namespace partita
