#pragma once

#include <string>
#include <string_view>

namespace partita {

// For HTML or XML, inside an element or between double quotes.
std::string escaped(std::string_view text);

}  // namespace partita
