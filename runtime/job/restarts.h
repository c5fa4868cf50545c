#pragma once

#include <optional>
#include <string>

#include "io/layered_settings.h"

// The keys that bound a fault, and what the launcher tells ranks that it may start again.
namespace partita {

constexpr const char* kRunVariable = "PARTITA_RUN";
constexpr const char* kRestartsVariable = "PARTITA_RESTART_COUNT";

// ddp_timeout, in seconds.
std::optional<int64_t> read_timeout(const LayeredSettings& job);
int64_t read_max_restarts(const LayeredSettings& job);

// A name that the tries of one job share, and its checkpoints hold. None without max_restarts.
std::optional<std::string> restartable_run();
// Whether an earlier try of this job saved a checkpoint with this `progress`.
bool is_of_earlier_try(const Json& progress);
bool is_restart();

}  // namespace partita
