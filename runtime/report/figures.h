#pragma once

#include <string>

#include "io/json.h"

// Figures as people read them.
namespace partita {

// As "1.5 GiB".
std::string size_text(double bytes);
// As "12.3 ms", "4.5 min" or "1.2 hours".
std::string duration_text(double seconds);
// A text as it is, a number to six digits, and anything else as JSON.
std::string value_text(const Json& value);
// The same, but as a size or a duration if its key names one.
std::string field_text(const std::string& key, const Json& value);

}  // namespace partita
