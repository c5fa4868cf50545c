#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/launch.h"

namespace partita {

// main's arguments, or those that spawn_ranks handed down.
std::vector<std::string> own_arguments(int count, char** values);

// So that a program which this process becomes does not pass them on.
void forget_handed_arguments();

// The hosts on which this process must start ranks; none if it is to be the only rank.
std::vector<Host> hosts_to_start(const LayeredSettings& job);

// An exit status of this plus a signal's number means that the signal ended the job.
constexpr int kSignalled = 128;

enum class RankWork {
  command,
  training,  // a SIGTERM reaches the ranks as SIGUSR1, and they get all the time they need
  program,   // a user's, whose exit status may be any
};

// Runs this program with `arguments` in each slot, under mpirun, and returns the job's exit status.
int spawn_ranks(const Launch& launch, const std::vector<std::string>& arguments, RankWork work);

}  // namespace partita
