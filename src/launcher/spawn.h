#pragma once

#include <string>
#include <vector>

namespace partita {

// main's arguments, or those that spawn_ranks handed down.
std::vector<std::string> own_arguments(int count, char** values);

// Runs this program with `arguments` as `ranks` processes under mpirun, and returns the job's exit status.
int spawn_ranks(int ranks, const std::vector<std::string>& arguments);

}  // namespace partita
