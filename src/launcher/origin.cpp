#include "launcher/origin.h"

#include <algorithm>
#include <cstdlib>

#include "comm/mpi/mpi_backend.h"

namespace partita {
namespace {

int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::atoi(text);
}

// SLURM_NTASKS would not do: a batch script, which runs once, has it too. The shell of srun --pty is also alone.
int slurm_tasks() { return std::getenv("SLURM_PTY_PORT") != nullptr ? 1 : number_in("SLURM_STEP_NUM_TASKS"); }

[[noreturn]] void refuse_lone_tasks() {
  throw InputError(
      "srun started {} tasks without PMIx, so each would run the whole job alone; pass srun --mpi=pmix, or if "
      "srun --mpi=list lacks it, use mpirun in place of srun",
      slurm_tasks());
}

}  // namespace

std::optional<std::string> rank_starter() {
  if (started_by_mpirun()) return "mpirun";
  return slurm_tasks() > 1 ? std::optional("srun") : std::nullopt;
}

std::unique_ptr<World> join_world() {
  if (started_by_mpirun()) return make_mpi_world();
  if (slurm_tasks() > 1) {
    if (std::getenv("PMIX_RANK") == nullptr) refuse_lone_tasks();
    std::unique_ptr<World> world = make_mpi_world();
    // Open MPI starts alone if it cannot reach the PMIx server.
    if (world->placement().size == 1) refuse_lone_tasks();
    return world;
  }
  if (number_in("PMI_SIZE") > 1) {
    throw InputError("another MPI's launcher started {} tasks, so each would run the whole job alone; use Open MPI's",
                     number_in("PMI_SIZE"));
  }
  return make_solo_world();
}

bool is_first_task() { return number_in(slurm_tasks() > 1 ? "SLURM_PROCID" : "PMI_RANK") == 0; }

void check_started_ranks(World& world, const LayeredSettings& job, const Slots& slots, const std::string& starter) {
  const Placement placement = world.placement();
  const std::vector<std::string> local_ranks = world.all_gather(std::to_string(placement.local_rank));
  const int64_t hosts = std::count(local_ranks.begin(), local_ranks.end(), "0");
  check_together(world, [&] {
    if (slots.ranks_are_stated && slots.ranks != placement.size && slots.ranks != placement.local_size) {
      throw InputError("num_ranks is {}, but {} started {}{}; keep one of the two", slots.ranks, starter,
                       placement.local_size, hosts > 1 ? fmt::format(" on a host and {} in all", placement.size) : "");
    }
    if (const Setting nodes = job["num_nodes"]; nodes.integer(1).value_or(hosts) != hosts) {
      nodes.refuse(fmt::format("{} started ranks on {}; keep one of the two", starter, hosts));
    }
  });
}

}  // namespace partita
