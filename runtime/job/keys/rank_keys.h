#pragma once

#include "comm/watchdog.h"
#include "runtime/job/key_types.h"

// Where a job's ranks run, and how they are started. Most are flags of DeepSpeed's launcher.
namespace partita {

// clang-format off
struct RankKeys : KeyGroup {
  explicit RankKeys(Layers layers) : KeyGroup(layers, "Ranks", {.when = &JobFacts::has_ranks}) {}

  static bool starts_own_ranks(const JobFacts& job) { return job.starter != JobFacts::Starter::outside; }

  ChoiceKey device{this, "device", "what the ranks compute on", {.by_default = "auto", .choices = "auto cpu cuda"},
      {.traits = kRankFlag}};
  SwitchKey use_cpu{this, "use_cpu no_cuda", "the same as device cpu", {}, {.traits = kRankFlag}};
  IntegerKey num_ranks{this, "num_ranks num_gpus num_accelerators num_processes", "the ranks on each host",
      {.least = 1}, {.traits = kMayDiffer | kLauncherFlag, .unstated = "one for each GPU or slot, or 1"}};
  TextKey include{this, "include", "the GPUs or slots to use, as localhost:0,2 or worker-0@worker-1:0,2", {},
      {.traits = kMayDiffer | kRankFlag}};
  TextKey exclude{this, "exclude", "those to leave alone, in the same form", {}, {.traits = kMayDiffer | kRankFlag}};
  SwitchKey bind_cores_to_rank{this, "bind_cores_to_rank", "give each rank of a host its own cores; false binds none",
      {.by_default = std::nullopt},
      {.traits = kMayDiffer | kRankFlag, .unstated = "true if there is a bind_core_list; otherwise ranks share the cores near their GPUs"}};
  TextKey bind_core_list{this, "bind_core_list", "the cores that they divide, as 0-7,16-23", {.takes_number = true},
      {.when = [this](const JobFacts&) { return bind_cores_to_rank.stated() != false; },
       .traits = kMayDiffer | kRankFlag}};
  TextKey enable_each_rank_log{this, "enable_each_rank_log", "the folder for rank-N.log", {},
      {.traits = kMayDiffer | kNoneUnsets | kRankFlag, .unstated = "output_dir, with several ranks"}};
  IntegerKey ddp_timeout{this, "ddp_timeout", "seconds for which the job may make no progress, or a rank be silent",
      {.by_default = kDefaultTimeout, .least = 1}, {.traits = kKeepsResults | kRankFlag}};
  IntegerKey max_restarts{this, "max_restarts", "times to start again after a fault, from the last checkpoint or row",
      {.by_default = 0}, {.when = starts_own_ranks, .traits = kKeepsResults | kLauncherFlag}};
};

struct HostKeys : KeyGroup {
  explicit HostKeys(Layers layers)
      : KeyGroup(layers, "Hosts", {.when = &JobFacts::has_ranks, .traits = kLauncherFlag}) {}

  static bool is_launched(const JobFacts& job) { return job.starter == JobFacts::Starter::launcher; }

  TextKey hostfile{this, "hostfile", "a file with a line for each host, as worker-1 slots=8", {},
      {.when = RankKeys::starts_own_ranks, .traits = kMayDiffer | kNamesInput | kNoneUnsets}};
  IntegerKey num_nodes{this, "num_nodes", "use only the hostfile's first hosts", {.least = 1},
      {.traits = kKeepsResults}};
  IntegerKey ssh_port{this, "ssh_port", "the port at which to log in to the other hosts", {.least = 1, .most = 65535},
      {.when = &JobFacts::logs_in_to_hosts, .traits = kKeepsResults}};
  SwitchKey no_ssh_check{this, "no_ssh_check", "do not first try to log in to each host", {},
      {.when = &JobFacts::logs_in_to_hosts, .traits = kKeepsResults}};
  ChoiceKey launcher{this, "launcher",
      "Open MPI always starts the ranks: pdsh has no effect, and the others are refused",
      {.by_default = "openmpi", .choices = "openmpi pdsh slurm mpich impi mvapich"},
      {.when = [this](const JobFacts& job) { return is_launched(job) && launcher.value() != "pdsh"; },
       .traits = kKeepsResults}};
  TextKey launcher_args{this, "launcher_args", "more options for mpirun, as one text", {.by_default = ""},
      {.when = is_launched, .traits = kKeepsResults}};
  TextKey master_addr{this, "master_addr", "for launch: MASTER_ADDR", {},
      {.when = never, .unstated = "the first host"}};
  IntegerKey master_port{this, "master_port", "for launch: MASTER_PORT",
      {.by_default = 29500, .least = 1, .most = 65535}, {.when = never}};
};
// clang-format on

}  // namespace partita
