#include "runtime/session/ranks.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "runtime/session/origin.h"

namespace partita {
namespace {

std::atomic<World*> joined{nullptr};

}  // namespace

World& program_world() {
  static const std::unique_ptr<World> world = [] {
    try {
      return join_world();
    } catch (const InputError& error) {
      throw BadInput(error.what());
    }
  }();
  joined = world.get();
  return *world;
}

std::recursive_mutex& library_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

bool is_attended() {
  return !rank_starter() && (tcgetpgrp(STDIN_FILENO) == getpgrp() || std::getenv("JPY_PARENT_PID") != nullptr);
}

void end_other_ranks_too(const std::string& message) {
  const Placement place = announced_placement();
  if (place.size == 1) return;
  if (World* world = joined) world->abort(message);
  // The starter ends the others. If all have failed alike, rank 0 is to speak first.
  if (place.rank != 0) std::this_thread::sleep_for(std::chrono::seconds(2));
  make_solo_world()->abort(fmt::format("rank {}: {}", place.rank, message));
}

}  // namespace partita
