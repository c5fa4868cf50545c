#include "comm/waiting.h"

#include <fmt/format.h>

#include <mutex>

namespace partita {
namespace {

struct Waits {
  std::mutex mutex;
  int64_t begun = 0;
  std::list<CollectiveWait::Entry> open;
  CollectiveWait::Entry last_with_unit;
};

// Never destroyed, since a library's ranks part while the process ends.
Waits& all_waits() {
  static auto* const waits = new Waits;
  return *waits;
}

std::string name_wait(const CollectiveWait::Entry& wait) {
  return wait.unit.empty() ? wait.collective : fmt::format("{} of {}", wait.collective, wait.unit);
}

}  // namespace

CollectiveWait::CollectiveWait(const char* collective, std::string_view unit, Who who) {
  Waits& waits = all_waits();
  const std::lock_guard lock(waits.mutex);
  const auto place = who == Who::device ? waits.open.begin() : waits.open.end();
  entry_ = waits.open.insert(place, {++waits.begun, collective, std::string(unit)});
}

CollectiveWait::~CollectiveWait() {
  Waits& waits = all_waits();
  const std::lock_guard lock(waits.mutex);
  if (!entry_->unit.empty()) waits.last_with_unit = std::move(*entry_);
  waits.open.erase(entry_);
}

Whereabouts own_whereabouts() {
  const std::optional<std::string> activity = current_activity();
  Waits& waits = all_waits();
  const std::lock_guard lock(waits.mutex);
  const CollectiveWait::Entry& last = waits.last_with_unit;
  const std::string past = last.unit.empty() ? "" : "after " + name_wait(last);
  if (waits.open.empty()) {
    if (!activity) return {0, "between its calls of Partita", /*is_between_calls=*/true};
    if (!activity->empty()) return {0, *activity};
    return {0, past.empty() ? "outside any collective" : past};
  }
  const CollectiveWait::Entry& wait = waits.open.front();
  return {wait.number, "in " + name_wait(wait) + (wait.unit.empty() && !past.empty() ? ", " + past : "")};
}

}  // namespace partita
