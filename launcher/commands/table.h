#pragma once

#include <string>
#include <vector>

#include "io/json.h"

namespace partita {

using TextTable = std::vector<std::vector<std::string>>;

// Lines with their cells in columns. The first column is set to the left, and the others as `aligns_right` says.
std::string lay_out_table(const TextTable& table, bool aligns_right = true);

// A row for each of an object's values, in units that people read.
TextTable tabulate_fields(const Json& object);

}  // namespace partita
