#include "core/progress.h"

#include <mutex>
#include <set>

namespace partita {
namespace {

std::atomic<bool> has_progressed = false;
std::atomic<int> pollers = 0;

struct Living {
  std::mutex mutex;
  std::list<std::string> activities;
  std::set<ProgressMailbox*> mailboxes;
};

// Never destroyed, since the watchdog goes on while the process ends.
Living& living() {
  static auto* const all = new Living;
  return *all;
}

}  // namespace

// Reading first keeps threads from taking the cache line from each other.
void note_progress() {
  if (!has_progressed.load(std::memory_order_relaxed)) has_progressed.store(true, std::memory_order_relaxed);
}

Activity::Activity(std::string place) {
  note_progress();
  const std::lock_guard lock(living().mutex);
  place_ = living().activities.insert(living().activities.end(), std::move(place));
}

Activity::~Activity() {
  const std::lock_guard lock(living().mutex);
  living().activities.erase(place_);
}

Polling::Polling() { ++pollers; }

Polling::~Polling() {
  note_progress();
  --pollers;
}

ProgressMailbox::ProgressMailbox() {
  const std::lock_guard lock(living().mutex);
  living().mailboxes.insert(this);
}

ProgressMailbox::~ProgressMailbox() {
  const std::lock_guard lock(living().mutex);
  living().mailboxes.erase(this);
}

bool take_progress() {
  const std::lock_guard lock(living().mutex);
  bool has_any = has_progressed.exchange(false, std::memory_order_relaxed);
  for (ProgressMailbox* mailbox : living().mailboxes) has_any |= mailbox->flag.exchange(0) != 0;
  return has_any;
}

std::optional<std::string> current_activity() {
  const std::lock_guard lock(living().mutex);
  return living().activities.empty() ? std::nullopt : std::optional(living().activities.back());
}

bool is_polling() { return pollers > 0; }

}  // namespace partita
