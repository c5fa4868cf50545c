#pragma once

#include <string>
#include <vector>

namespace partita {

// main's arguments, or those that spawn_ranks handed down.
std::vector<std::string> own_arguments(int count, char** values);

// An exit status of this plus a signal's number means that the signal ended the job.
constexpr int kSignalled = 128;

// Runs this program with `arguments` as `ranks` processes under mpirun, and returns the job's exit status.
// If `ranks_stop_themselves`, a SIGTERM reaches them as SIGUSR1, and they get all the time they need.
int spawn_ranks(int ranks, const std::vector<std::string>& arguments, bool ranks_stop_themselves = false);

}  // namespace partita
