#pragma once

#include <optional>
#include <string>

#include "comm/world.h"
#include "runtime/job/slots.h"

// What started this process.
namespace partita {

// Partita's launcher tells its ranks their slots, whether it has logged in to other hosts (1 or 0), and the keys that a
// program's Trainer is to apply.
constexpr const char* kSlotsVariable = "PARTITA_SLOTS";
constexpr const char* kRemoteVariable = "PARTITA_REMOTE";
constexpr const char* kLaunchKeysVariable = "PARTITA_LAUNCH_KEYS";
// It sets this one if its own standard output is a terminal.
constexpr const char* kTerminalOutputVariable = "PARTITA_STDOUT_IS_TERMINAL";

constexpr const char* kPipeNeedsRank = "it is a pipe of the host that runs the command, which has no rank; name a file";

// "mpirun" or "srun", if it started this process as a rank. A Slurm step of one task is not a rank: it may start some.
std::optional<std::string> rank_starter();

// Sets the facts on what started the ranks.
void add_starter(JobFacts& facts);

// The world that this process was started into, whose ranks then share pipes. Throws InputError in each of several
// tasks that cannot find each other, and would all run the whole job.
std::unique_ptr<World> join_world();

// Whether this is the one to speak for such tasks.
bool is_first_task();

// As the starter's variables give it, without joining the world.
Placement announced_placement();

void apply_timeout(World& world, const RankKeys& keys);

// Collective. Sets the time-out, chooses this rank's GPU, if any, and binds its cores.
std::optional<int> take_place(World& world, const Job& job);

}  // namespace partita
