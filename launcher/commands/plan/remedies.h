#pragma once

#include "launcher/commands/plan/cluster.h"
#include "runtime/session/checked_job.h"

namespace partita {

// Keys to set together, each as "key: value".
using Remedy = std::vector<std::string>;

// The changes with which a job fits, mildest first: the fewest keys on the same machines, and then the fewest ranks
// with the same keys. `checked` is changed on the way, and left as it was.
std::vector<Remedy> find_remedies(CheckedJob& checked, const Cluster& cluster);

}  // namespace partita
