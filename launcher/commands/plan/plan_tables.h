#pragma once

#include <string>

#include "io/json.h"

namespace partita {

// The result of `plan`, for a person.
std::string tabulate_plan(const Json& plan);

}  // namespace partita
