#pragma once

#include <filesystem>
#include <optional>
#include <tuple>

#include "comm/agreement.h"
#include "kernels/cuda/cuda_backend.h"

// What each host has installed, and what it allows.
namespace partita {

// Resource limits are in bytes or files, and empty where there is none.
struct HostLimits {
  int64_t cores = 0;  // that the host's ranks may use
  int64_t memory = 0;
  int64_t shared_memory = 0;  // the size of /dev/shm
  std::optional<int64_t> locked_memory;
  std::optional<int64_t> address_space;
  std::optional<int64_t> open_files;
  bool has_infiniband = false;
};

struct HostInventory {
  std::string name;
  int ranks = 0;
  std::vector<GpuFacts> gpus;  // that any of its ranks sees
  std::string why_no_gpu;
  Facts software;            // versions, by name
  Facts packages;            // the same for Python and its packages; a version is empty if the package is absent
  std::string cuda_failure;  // why its libraries cannot be loaded
  std::string python_failure;
  HostLimits limits;
};

inline auto fields(GpuFacts& gpu) { return std::tie(gpu.name, gpu.bus_id, gpu.memory); }
inline auto fields(HostInventory& host) {
  return std::tie(host.name, host.ranks, host.gpus, host.why_no_gpu, host.software, host.packages, host.cuda_failure,
                  host.python_failure, host.limits);
}

// Collective. In the order of the hosts' first ranks.
std::vector<HostInventory> take_inventory(World& world);

constexpr const char* kOutputDirPurpose = "output_dir";

struct FolderFacts {
  std::string purpose;
  std::filesystem::path path;  // as rank 0 has it
  // Whether all ranks see what rank 0 writes there. Empty if rank 0 cannot write there.
  std::optional<bool> is_shared;
};

// Collective. The working folder, `output_dir`, and the caches that exist. It leaves no file behind.
std::vector<FolderFacts> probe_folders(World& world, const std::optional<std::filesystem::path>& output_dir);

}  // namespace partita
