#pragma once

#include <optional>
#include <string>

#include "comm/world.h"
#include "runtime/job/slots.h"

// What started this process.
namespace partita {

// "mpirun" or "srun", if it started this process as a rank. A Slurm step of one task is not a rank: it may start some.
std::optional<std::string> rank_starter();

// The world that this process was started into. Throws InputError in each of several tasks that cannot find each
// other, and would all run the whole job.
std::unique_ptr<World> join_world();

// Whether this is the one to speak for such tasks.
bool is_first_task();

// Collective. Refuses a num_ranks or num_nodes that is not what `starter` has started.
void check_started_ranks(World& world, const LayeredSettings& job, const Slots& slots, const std::string& starter);

}  // namespace partita
