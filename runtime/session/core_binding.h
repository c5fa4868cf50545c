#pragma once

#include <string>
#include <vector>

#include "comm/world.h"
#include "runtime/job/keys/rank_keys.h"

// Cores are listed as Linux does it, as 0-3,8.
namespace partita {

// The cores of the socket or NUMA node that a PCI device hangs on. Empty if Linux does not say.
std::string cores_near_device(const std::string& bus_id);

// Of the ranks that were all `given` the same cores, each has those `near` its GPU. Returns the ones for the rank at
// `turn`: the nearest, unless that would leave a rank without a core or a core without a rank.
std::string choose_near_cores(const std::string& given, const std::vector<std::string>& near, size_t turn);

// Collective. Keeps this rank to the cores `near` its GPU, as above, and Linux then takes its pages from the memory
// beside them. With bind_cores_to_rank or bind_core_list, the ranks of a host that still have the same cores divide
// them by local rank, along the host's sockets and caches.
void bind_cores(World& world, const RankKeys& keys, const std::string& near);

}  // namespace partita
