#pragma once

#include "runtime/forecast/cluster.h"
#include "runtime/job/task.h"

namespace partita {

// Keys to set together, each as "key: value".
using Remedy = std::vector<std::string>;

// The changes with which a task fits, mildest first: the fewest keys on the same machines, and then the fewest ranks
// with the same keys. `task` is changed on the way, and left as it was.
std::vector<Remedy> find_remedies(Task& task, const Cluster& cluster);

}  // namespace partita
