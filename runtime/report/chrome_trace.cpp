#include "runtime/report/chrome_trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace partita {

Json trace_events(std::span<const Timeline::Span> spans, int rank) {
  constexpr std::array<const char*, 3> kLanes{"passes", "compute", "gathers"};
  // Neither number is 0, which Perfetto keeps for the idle task.
  const size_t process = rank + 1;
  const auto thread_of = [&](size_t lane) { return process * 10 + lane; };
  Json events{
      {{"ph", "M"}, {"name", "process_name"}, {"pid", process}, {"args", {{"name", fmt::format("rank {}", rank)}}}}};
  for (size_t lane = 0; lane < kLanes.size(); ++lane) {
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", process},
                      {"tid", thread_of(lane)},
                      {"args", {{"name", kLanes.at(lane)}}}});
  }
  // Whole microseconds, so that rounding makes no span overlap the next.
  const auto microseconds = [](double seconds) { return std::llround(seconds * 1e6); };
  for (const auto& [name, lane, start, end] : spans) {
    events.push_back({{"ph", "X"},
                      {"name", name},
                      {"cat", kLanes.at(static_cast<size_t>(lane))},
                      {"pid", process},
                      {"tid", thread_of(static_cast<size_t>(lane))},
                      {"ts", microseconds(start)},
                      {"dur", microseconds(end) - microseconds(start)}});
  }
  return events;
}

std::string chrome_trace(std::span<const Json> events_by_rank) {
  Json events = Json::array();
  int64_t first = std::numeric_limits<int64_t>::max();
  for (const Json& own : events_by_rank) {
    for (const Json& event : own) {
      first = std::min(first, event.value("ts", first));
      events.push_back(event);
    }
  }
  for (Json& event : events) {
    if (event.contains("ts")) event["ts"] = event["ts"].get<int64_t>() - first;
  }
  return Json{{"displayTimeUnit", "ms"}, {"traceEvents", std::move(events)}}.dump() + "\n";
}

}  // namespace partita
