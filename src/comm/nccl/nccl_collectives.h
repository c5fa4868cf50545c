#pragma once

#include <memory>

#include "comm/collectives.h"
#include "comm/world.h"

namespace partita {

// Collective. `stream` is a cudaStream_t of the current GPU. With `gpus_are_shared`, ranks pose as separate hosts,
// since NCCL otherwise refuses two ranks on one GPU; they then talk through sockets, which is slow.
std::unique_ptr<Collectives> make_nccl_collectives(World& world, void* stream, bool gpus_are_shared);

}  // namespace partita
