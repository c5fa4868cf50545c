#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/job/hostfile.h"
#include "runtime/job/job.h"

namespace partita {

// What mpirun is told, beside the program and its arguments.
struct Launch {
  std::vector<Host> hosts;    // in the order of the ranks
  bool is_remote = false;     // some host is not this one
  bool has_rank_here = true;  // which is then rank 0
  std::vector<std::string> options;
  std::map<std::string, std::string> environment;  // of the ranks
  std::map<std::string, std::string> parameters;   // Open MPI's, by their variables; the user's own win
  int64_t timeout = 0;                             // ddp_timeout
  int64_t max_restarts = 0;
};

// Reads launcher, launcher_args, ssh_port, no_ssh_check, ddp_timeout and max_restarts, and makes sure that the other
// hosts can be reached.
Launch prepare_launch(const Job& job, const std::vector<Host>& hosts);

}  // namespace partita
