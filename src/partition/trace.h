#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "core/parameters.h"

namespace partita {

enum class Mode { forward, generate };

std::string_view name_of(Mode mode);

// Part of a mode's trace: the order in which one stretch of model code leases units. It never changes once recorded.
struct Segment {
  Mode mode = Mode::forward;
  bool repeats = false;  // runs many times in a row, as a decode step does
  std::vector<UnitId> uses;
};

// The segments in the order that one batch runs them; the next batch starts again at the first.
// A mode's trace is its segments.
using Schedule = std::vector<Segment>;

// A dry run: `pass` gets a source that notes leases and computes nothing.
Segment record_segment(Mode mode, bool repeats, const std::function<void(ParameterSource&)>& pass);

}  // namespace partita
