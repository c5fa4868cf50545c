#pragma once

#include <array>
#include <cstdint>

#include "core/parameters.h"

namespace partita {

// What training keeps for each value of a parameter, all in fp32. `weights` are the masters.
enum class StatePart { weights, first_moment, second_moment };

constexpr std::array<StatePart, 3> kStateParts{StatePart::weights, StatePart::first_moment, StatePart::second_moment};

// Consecutive rows of a parameter.
struct RowRun {
  ParameterId id = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
};

}  // namespace partita
