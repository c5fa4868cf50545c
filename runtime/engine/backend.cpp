#include "runtime/engine/backend.h"

#include <sched.h>

#include <algorithm>

#include "comm/agreement.h"
#include "comm/mpi/mpi_backend.h"
#include "comm/nccl/nccl_collectives.h"
#include "core/host_device.h"
#include "core/host_limits.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/training_kernels.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/training_kernels.h"

namespace partita {
namespace {

// The ranks of this host that name the same resource.
int count_sharers(World& world, const std::string& resource) {
  const std::string mine = host_name() + '/' + resource;
  const std::vector<std::string> all = world.all_gather(mine);
  return static_cast<int>(std::count(all.begin(), all.end(), mine));
}

// Threads beyond the cores, or beyond a container's quota, spin against each other.
int threads_for_rank(World& world) {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  int64_t threads = CPU_COUNT(&cores) / count_sharers(world, {reinterpret_cast<const char*>(&cores), sizeof(cores)});
  threads = std::min(threads, core_quota() / world.placement().local_size);
  return static_cast<int>(std::max<int64_t>(threads, 1));
}

Backend open_cpu(World& world) {
  auto device = std::make_unique<HostDevice>();
  auto collectives = world.placement().size > 1 ? make_mpi_collectives(device->worker(), world.placement()) : nullptr;
  return {std::move(device), make_cpu_kernels(), std::move(collectives), world.placement().local_size};
}

Backend open_gpu(World& world, int gpu) {
  CudaBackend cuda;
  check_together(world, [&] { cuda = make_cuda_backend(gpu); });
  const int sharers = count_sharers(world, cuda.bus_id);
  const bool any_is_shared = world.maximum(sharers) > 1;
  auto collectives = world.placement().size > 1
                         ? make_nccl_collectives(world, *cuda.device, cuda.transfer_stream, any_is_shared)
                         : nullptr;
  return {std::move(cuda.device), std::move(cuda.kernels), std::move(collectives), sharers};
}

}  // namespace

void Backend::form_groups(World& world, int groups) {
  if (groups == 1) return;
  const RankSplit within{groups};
  group = {world.split(within.part_of(world.placement().shard())), collectives->split(within),
           collectives->split({groups, /*in_runs=*/true})};
}

BackendUse::BackendUse(const Backend& backend) : former_threads_(set_cpu_threads(backend.threads)) {
  backend.device->serve_this_thread();
}

BackendUse::~BackendUse() { set_cpu_threads(former_threads_); }

Backend open_backend(World& world, std::optional<int> gpu, bool trains) {
  if (world.any(gpu.has_value()) != world.all(gpu.has_value())) {
    throw Refusal("some ranks see a GPU and some do not; pass --device cpu, or give every rank a GPU");
  }
  Backend backend = gpu ? open_gpu(world, *gpu) : open_cpu(world);
  backend.threads = threads_for_rank(world);
  if (!trains) return backend;
  check_together(world, [&] {
    backend.training_kernels = gpu ? make_cuda_training_kernels(*backend.device) : make_cpu_training_kernels();
  });
  backend.host_kernels = make_cpu_training_kernels();
  return backend;
}

RankMemory least_share_of_memory(World& world, const Backend& backend) {
  const auto least_share = [&](const MemoryInfo& mine, int sharers) {
    return MemoryInfo{world.minimum(mine.total / sharers), world.minimum(mine.free / sharers)};
  };
  RankMemory memory{least_share(backend.device->memory(), backend.sharers)};
  if (backend.device->kind() != "cpu") memory.host = least_share(main_memory(), world.placement().local_size);
  return memory;
}

Disks open_disks(const OffloadSettings& offload, const Footprint& bytes) {
  const auto open = [&](const OffloadTarget& target, const TierBytes& part) {
    return part.disk > 0 ? open_swap_file(target.nvme_path, part.disk, offload.disk_queue()) : nullptr;
  };
  return {open(offload.parameters, bytes.weights), open(offload.optimizer, bytes.gradients),
          open(offload.optimizer, bytes.optimizer), open(offload.parameters, bytes.reference)};
}

}  // namespace partita
