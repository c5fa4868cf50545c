#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/layered_settings.h"
#include "runtime/job/hostfile.h"

namespace partita {

// What mpirun is told, beside the program and its arguments.
struct Launch {
  std::vector<Host> hosts;  // in the order of the ranks
  bool is_remote = false;   // some host is not this one
  std::vector<std::string> options;
  std::map<std::string, std::string> environment;  // of the ranks
  std::map<std::string, std::string> parameters;   // Open MPI's, by their variables; the user's own win
  std::vector<std::string> applied_keys;           // of the job, which the ranks then do not list as unread
};

// Reads launcher, launcher_args, ssh_port and no_ssh_check, and makes sure that the other hosts can be reached.
Launch prepare_launch(const LayeredSettings& job, const std::vector<Host>& hosts);

}  // namespace partita
