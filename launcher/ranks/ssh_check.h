#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/job/hostfile.h"

namespace partita {

// By its name, or by an address of one of this host's interfaces.
bool is_this_host(const Host& host);

// Throws InputError for the first host that ssh cannot log in to, or that lacks this program or the working
// folder. Of these, mpirun would wait for a password or for minutes, or fail without naming the host.
void check_hosts(const std::vector<Host>& hosts, std::optional<int64_t> port);

}  // namespace partita
