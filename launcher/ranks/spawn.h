#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/ranks/launch.h"
#include "launcher/ranks/supervision.h"

namespace partita {

// main's arguments, or those that spawn_ranks handed down. A token among main's is blanked out there, where `ps`
// would show it.
std::vector<std::string> own_arguments(int count, char** values);

// So that a program which this process becomes does not pass them on.
void forget_handed_arguments();

// The hosts on which this process must start ranks; none if it is to be the only rank, and never restarted.
std::vector<Host> hosts_to_start(const Job& job);

// Runs this program with `arguments` in each slot, under mpirun, and again after a fault if the launch allows.
// Returns the job's exit status.
int spawn_ranks(Launch launch, const std::vector<std::string>& arguments, RankWork work);

}  // namespace partita
