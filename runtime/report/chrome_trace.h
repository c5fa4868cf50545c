#pragma once

#include <span>
#include <string>

#include "core/timeline.h"
#include "io/json.h"

// trace.json, in Chrome's trace event format, which Perfetto opens. A rank is a process, and a lane is a thread.
namespace partita {

Json trace_events(std::span<const Timeline::Span> spans, int rank);

// Joins the ranks' events, and counts time from the first.
std::string chrome_trace(std::span<const Json> events_by_rank);

}  // namespace partita
