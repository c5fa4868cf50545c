#pragma once

#include <memory>
#include <optional>

#include "comm/collectives.h"
#include "comm/world.h"
#include "core/device.h"
#include "core/disk.h"
#include "kernels/kernels.h"
#include "kernels/training_kernels.h"
#include "runtime/engine/footprint.h"
#include "runtime/job/offload_settings.h"

namespace partita {

// Each is null unless the plan offloads that to NVMe.
struct Disks {
  std::unique_ptr<Disk> weights;
  std::unique_ptr<Disk> gradients;
  std::unique_ptr<Disk> optimizer;
  std::unique_ptr<Disk> reference;
};

// A rank's links when weights are sharded within groups, as in Layout. All are null if there is only one.
struct GroupLinks {
  std::unique_ptr<World> world;
  std::unique_ptr<Collectives> within;
  std::unique_ptr<Collectives> replicas;
};

// What one rank computes and communicates with.
struct Backend {
  std::unique_ptr<Device> device;
  std::unique_ptr<Kernels> kernels;
  std::unique_ptr<Collectives> collectives;           // null on one rank
  int sharers = 1;                                    // the ranks that use this device's memory, this one included
  std::unique_ptr<TrainingKernels> training_kernels;  // null unless it was asked for, like the next
  std::unique_ptr<TrainingKernels> host_kernels;
  std::optional<Disks> disks;  // once there is a plan
  int threads = 1;
  GroupLinks group;

  // Collective.
  void form_groups(World& world, int groups);
  Collectives* collectives_of_group() const { return (group.within ? group.within : collectives).get(); }
};

// While it lives, the calling thread may use the backend, whichever thread opened that.
class BackendUse {
 public:
  explicit BackendUse(const Backend& backend);
  ~BackendUse();
  BackendUse(const BackendUse&) = delete;
  BackendUse& operator=(const BackendUse&) = delete;

 private:
  int former_threads_;  // the program may have other uses for OpenMP
};

// Collective. Without a `gpu`, the CPU.
Backend open_backend(World& world, std::optional<int> gpu, bool trains = false);

// Collective. The smallest share of memory that any rank has now.
RankMemory least_share_of_memory(World& world, const Backend& backend);

// It may throw InputError.
Disks open_disks(const OffloadSettings& offload, const Footprint& bytes);

}  // namespace partita
