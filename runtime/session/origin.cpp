#include "runtime/session/origin.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "comm/agreement.h"
#include "comm/launcher_line.h"
#include "comm/mpi/mpi_backend.h"
#include "comm/rank_log.h"
#include "comm/watchdog.h"
#include "core/host_limits.h"
#include "io/pipes.h"
#include "io/process.h"
#include "runtime/session/core_binding.h"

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

std::optional<int> slot_from_launcher(int rank) {
  const char* slots = std::getenv(kSlotsVariable);
  if (slots == nullptr) return std::nullopt;
  return std::stoi(std::string(split_words(slots).at(rank)));
}

// Collective. Refuses a num_ranks or num_nodes that is not what `starter` has started.
void check_started_ranks(World& world, const Job& job, const Slots& slots, const std::string& starter) {
  const Placement placement = world.placement();
  const std::vector<int> local_ranks = world.all_gather(placement.local_rank);
  const int64_t hosts = std::count(local_ranks.begin(), local_ranks.end(), 0);
  check_together(world, [&] {
    if (slots.ranks_are_stated && slots.ranks != placement.size && slots.ranks != placement.local_size) {
      throw InputError("num_ranks is {}, but {} started {}{}; keep one of the two", slots.ranks, starter,
                       placement.local_size, hosts > 1 ? fmt::format(" on a host and {} in all", placement.size) : "");
    }
    if (const IntegerKey& nodes = job.hosts.num_nodes; nodes.stated().value_or(hosts) != hosts) {
      nodes.refuse(fmt::format("{} started ranks on {}; keep one of the two", starter, hosts));
    }
  });
}

// Pipes are read by the launcher, which outlives a restart, or else by rank 0. The other ranks ask rank 0.
std::unique_ptr<World> join_ranks() {
  constexpr int64_t kLongestAnswer = int64_t{1} << 24;
  expect_starters_pipes();
  std::unique_ptr<World> world = make_mpi_world();
  if (!world->is_root()) {
    take_pipes_from([ranks = world.get()](const std::string& question) { return ranks->ask_root(question); });
    return world;
  }
  if (has_launcher()) {
    take_pipes_from(ask_launcher);
  } else if (std::getenv(kSlotsVariable) != nullptr) {
    refuse_starters_pipes(kPipeNeedsRank);
  }
  world->answer_with([crosses_network = world->placement().spans_hosts()](const std::string& question) {
    return answer_about_pipe(question, kLongestAnswer, crosses_network);
  });
  return world;
}

}  // namespace

std::optional<std::string> rank_starter() {
  if (started_by_mpirun()) return "mpirun";
  return slurm_tasks() > 1 ? std::optional("srun") : std::nullopt;
}

void add_starter(JobFacts& facts) {
  if (!rank_starter()) return;
  const bool is_launched = std::getenv(kSlotsVariable) != nullptr;
  facts.starter = is_launched ? JobFacts::Starter::launcher : JobFacts::Starter::outside;
  facts.logs_in_to_hosts = is_launched && number_in(kRemoteVariable) != 0;
}

std::unique_ptr<World> join_world() {
  if (started_by_mpirun()) return join_ranks();
  if (slurm_tasks() > 1) {
    if (std::getenv("PMIX_RANK") == nullptr) refuse_lone_tasks();
    std::unique_ptr<World> world = join_ranks();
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

bool is_first_task() { return announced_placement().rank == 0 && number_in("PMI_RANK") == 0; }

Placement announced_placement() {
  if (started_by_mpirun()) {
    return {number_in("OMPI_COMM_WORLD_RANK"), number_in("OMPI_COMM_WORLD_SIZE"),
            number_in("OMPI_COMM_WORLD_LOCAL_RANK"), number_in("OMPI_COMM_WORLD_LOCAL_SIZE")};
  }
  if (slurm_tasks() <= 1) return {};
  // It reads like "8(x2)", and hosts are taken to be alike.
  return {number_in("SLURM_PROCID"), slurm_tasks(), number_in("SLURM_LOCALID"), number_in("SLURM_STEP_TASKS_PER_NODE")};
}

void apply_timeout(World& world, const RankKeys& keys) {
  world.set_timeout(keys.ddp_timeout ? static_cast<double>(keys.ddp_timeout.value()) : initial_timeout());
}

std::optional<int> take_place(World& world, const Job& job) {
  const Placement placement = world.placement();
  const std::optional<std::string> starter = rank_starter();
  const std::optional<int> given = starter ? slot_from_launcher(placement.rank) : std::nullopt;
  Slots slots;
  check_together(world, [&] {
    apply_timeout(world, job.ranks);
    slots =
        given ? read_given_slot(job.ranks, count_gpus, *given) : read_slots(job.ranks, count_gpus, starter.has_value());
  });
  if (starter && !given) check_started_ranks(world, job, slots, *starter);
  const std::optional<int> gpu = slots.gpu_of(placement.local_rank);
  log_for_rank(fmt::format("rank {} of {} on {}, slot {}, process {}, device {}", placement.rank, placement.size,
                           host_name(), given.value_or(placement.local_rank), getpid(),
                           gpu ? fmt::format("cuda:{}", *gpu) : "cpu"));
  const std::string near =
      read_together(world, [&] { return gpu ? cores_near_device(describe_gpu(*gpu).bus_id) : std::string(); });
  bind_cores(world, job.ranks, near);
  return gpu;
}

}  // namespace partita
