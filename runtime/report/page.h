#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/timeline.h"
#include "io/json.h"

namespace partita {

// The contents of a run's output files.
struct PageContents {
  std::string model;
  Json metrics;
  Json report;
  std::vector<Json> log;
  const Json& predictions;  // null if there are none
  std::span<const Timeline::Span> spans;
};

// report.html. It has no script, and loads nothing.
std::string render_page(const PageContents& contents);

}  // namespace partita
