#pragma once

#include <memory>

#include "comm/collectives.h"
#include "comm/world.h"
#include "core/device.h"

namespace partita {

// Throws InputError if NCCL cannot be loaded.
std::string nccl_version();

// Collectives for GPU ranks. Making them is collective, and destroying them is not. `stream` is the cudaStream_t of the
// transfers of `device`, the current GPU. With `gpus_are_shared`, ranks pose as separate hosts, since NCCL otherwise
// refuses two ranks on one GPU; they then talk through sockets, which is slow. NCCL has taken all its memory when this
// returns.
std::unique_ptr<Collectives> make_nccl_collectives(World& world, Device& device, void* stream, bool gpus_are_shared);

}  // namespace partita
