#include "runtime/job/restarts.h"

#include <cstdlib>

namespace partita {

std::optional<std::string> restartable_run() {
  const char* run = std::getenv(kRunVariable);
  return run != nullptr ? std::optional<std::string>(run) : std::nullopt;
}

bool is_restart() {
  const char* restarts = std::getenv(kRestartsVariable);
  return restartable_run() && restarts != nullptr && std::atoi(restarts) > 0;
}

bool is_of_earlier_try(const Json& progress) {
  return is_restart() && progress.value("run", Json()) == restartable_run().value_or("");
}

}  // namespace partita
