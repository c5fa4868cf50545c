#pragma once

#include "comm/world.h"
#include "runtime/job/keys/rank_keys.h"

namespace partita {

// Collective. With bind_cores_to_rank or bind_core_list, the ranks of a host that were given the same cores divide
// them by local rank, along the host's sockets and caches.
void bind_cores(World& world, const RankKeys& keys);

}  // namespace partita
