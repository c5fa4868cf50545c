#pragma once

#include "io/setting.h"

namespace partita {

// The keys that the job's `cluster` gives. It may be the name of a GPU, or have one under `gpu`. That GPU's figures
// then fill in those that it leaves out.
Settings read_cluster_keys(const Setting& cluster);

}  // namespace partita
