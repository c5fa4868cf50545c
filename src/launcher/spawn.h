#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/launch.h"

namespace partita {

// main's arguments, or those that spawn_ranks handed down.
std::vector<std::string> own_arguments(int count, char** values);

// The slot of this rank, if spawn_ranks started it. The keys that the launcher applied then count as read.
std::optional<int> take_given_slot(const LayeredSettings& job, int rank);

// An exit status of this plus a signal's number means that the signal ended the job.
constexpr int kSignalled = 128;

// Runs this program with `arguments` in each slot, under mpirun, and returns the job's exit status.
// If `ranks_stop_themselves`, a SIGTERM reaches them as SIGUSR1, and they get all the time they need.
int spawn_ranks(const Launch& launch, const std::vector<std::string>& arguments, bool ranks_stop_themselves);

}  // namespace partita
