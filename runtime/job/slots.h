#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kernels/cuda/cuda_backend.h"
#include "runtime/job/hostfile.h"
#include "runtime/job/job.h"

// Where a job's ranks run, from DeepSpeed's launcher flags. `count_gpus` is called only if the job may use a GPU.
namespace partita {

// Those of one host.
struct Slots {
  std::vector<int> gpus;  // numbered among the visible ones; empty on the CPU
  int ranks = 1;
  bool ranks_are_stated = false;

  std::optional<int> gpu_of(int local_rank) const {
    return gpus.empty() ? std::nullopt : std::optional(gpus[local_rank % gpus.size()]);
  }
};

// This host's, from device, num_ranks, include and exclude. The filters may name other hosts only if
// `ranks_are_started`, as by mpirun or srun.
Slots read_slots(const RankKeys& keys, const std::function<GpuCount()>& count_gpus, bool ranks_are_started = false);

// The hosts that get ranks: the hostfile's, narrowed by include, exclude, num_nodes and
// num_ranks. Empty without a hostfile.
std::vector<Host> choose_hosts(const Job& job);

// For the rank to which the launcher gave `slot`. Slots past the GPUs share them, unless a filter chose the slots.
Slots read_given_slot(const RankKeys& keys, const std::function<GpuCount()>& count_gpus, int slot);

// Whether the name is localhost, or this host's own with or without its domain.
bool names_this_host(std::string_view name);

}  // namespace partita
