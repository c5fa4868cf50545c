#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "io/layered_settings.h"
#include "kernels/cuda/cuda_backend.h"

namespace partita {

// Where a job's ranks run on one host.
struct Slots {
  std::vector<int> gpus;  // numbered among the visible ones; empty on the CPU
  int ranks = 1;
  bool ranks_are_stated = false;

  std::optional<int> gpu_of(int local_rank) const {
    return gpus.empty() ? std::nullopt : std::optional(gpus[local_rank % gpus.size()]);
  }
};

// From device, num_ranks, include and exclude. `count_gpus` is called only if the job may use a GPU.
Slots read_slots(const LayeredSettings& job, const std::function<GpuCount()>& count_gpus);

}  // namespace partita
