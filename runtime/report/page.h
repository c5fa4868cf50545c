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
  const Json& predictions;   // null if there are none
  const Json& hardest_rows;  // the same; as list_hardest_rows gives them
  const Json& job;           // its keys, and what they resolved to
  std::span<const Timeline::Span> spans;
  std::string progress;  // as "step 3 of 10" while training runs, and then the page loads itself again
};

// report.html. It has no script, and loads nothing.
std::string render_page(const PageContents& contents);

}  // namespace partita
