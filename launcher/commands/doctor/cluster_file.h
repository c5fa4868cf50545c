#pragma once

#include "io/json.h"
#include "launcher/commands/doctor/speeds.h"

namespace partita {

// The description that `plan` takes as its `cluster`: Cluster's arithmetic, run backwards from the slowest rank's
// speeds. `memory` is the least that a rank has, with nothing allocated but the links' buffers.
Json describe_measured_cluster(const Speeds& speeds, const RankMemory& memory, int ranks_per_host);

}  // namespace partita
