#include "core/progress.h"

#include <atomic>

namespace partita {
namespace {

std::atomic<bool> has_progressed = false;

}  // namespace

// Reading first keeps the threads of a kernel from taking the cache line from each other.
void note_progress() {
  if (!has_progressed.load(std::memory_order_relaxed)) has_progressed.store(true, std::memory_order_relaxed);
}

bool take_progress() { return has_progressed.exchange(false, std::memory_order_relaxed); }

}  // namespace partita
