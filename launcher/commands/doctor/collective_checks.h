#pragma once

#include "runtime/engine/backend.h"

namespace partita {

struct CollectiveCheck {
  std::string name;              // as "all-gather in a graph"
  std::vector<int> wrong_ranks;  // of the world, that received a wrong value
};

// Collective over `world`. Runs each kind of collective on known values, and again in a graph if the device has graphs.
// `place` is this rank's among the `ranks` of `collectives`.
std::vector<CollectiveCheck> check_collectives(World& world, Device& device, Collectives& collectives, int place,
                                               int ranks);

}  // namespace partita
