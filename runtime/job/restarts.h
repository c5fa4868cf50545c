#pragma once

#include <optional>
#include <string>

#include "io/json.h"

// What the launcher tells ranks that it may start again.
namespace partita {

constexpr const char* kRunVariable = "PARTITA_RUN";
constexpr const char* kRestartsVariable = "PARTITA_RESTART_COUNT";

// A name that the tries of one job share, and its checkpoints hold. None without max_restarts.
std::optional<std::string> restartable_run();
// Whether an earlier try of this job saved a checkpoint with this `progress`.
bool is_of_earlier_try(const Json& progress);
bool is_restart();

}  // namespace partita
