#include "launcher/commands/doctor/inventory.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "comm/mpi/mpi_backend.h"
#include "comm/nccl/nccl_collectives.h"
#include "core/host_limits.h"
#include "io/files.h"
#include "io/json.h"
#include "io/python.h"

namespace partita {
namespace {

constexpr const char* kListPackages =
#include "list_packages.py.inc"
    ;

std::optional<int64_t> resource_limit(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? std::nullopt : std::optional(static_cast<int64_t>(limit.rlim_cur));
}

HostLimits read_host_limits(const cpu_set_t& cores) {
  std::error_code absent;
  const std::filesystem::space_info shared = std::filesystem::space("/dev/shm", absent);
  return {.cores = std::min<int64_t>(CPU_COUNT(&cores), core_quota()),
          .memory = main_memory().total,
          .shared_memory = absent ? 0 : static_cast<int64_t>(shared.capacity),
          .locked_memory = resource_limit(RLIMIT_MEMLOCK),
          .address_space = resource_limit(RLIMIT_AS),
          .open_files = resource_limit(RLIMIT_NOFILE),
          .has_infiniband = std::filesystem::exists("/dev/infiniband", absent)};
}

void list_software(HostInventory& host) {
  utsname system{};
  uname(&system);
  host.software = {{"Linux", system.release}, {"MPI", mpi_version()}};
  if (host.gpus.empty()) return;
  try {
    const CudaVersions cuda = cuda_versions();
    host.software.insert(host.software.end(),
                         {{"driver", cuda.driver}, {"CUDA", cuda.runtime}, {"cuBLAS", cuda.cublas}});
    host.software.emplace_back("NCCL", nccl_version());
  } catch (const InputError& error) {
    host.cuda_failure = error.what();
  }
}

void list_packages(HostInventory& host) {
  try {
    const Json versions = parse_json(run_python(kListPackages, {}, "Python does not run"), "Python's packages");
    for (const auto& [name, version] : versions.items()) host.packages.emplace_back(name, version);
  } catch (const InputError& error) {
    host.python_failure = error.what();
  }
}

std::filesystem::path hub_folder() {
  if (const char* home = std::getenv("HF_HOME")) return home;
  if (const char* caches = std::getenv("XDG_CACHE_HOME")) return std::filesystem::path(caches) / "huggingface";
  const char* home = std::getenv("HOME");
  return home != nullptr ? std::filesystem::path(home) / ".cache/huggingface" : "";
}

}  // namespace

std::vector<HostInventory> take_inventory(World& world) {
  const Placement placement = world.placement();
  const GpuCount count = count_gpus();
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  HostInventory own{.name = host_name(), .ranks = placement.local_size, .why_no_gpu = count.why_none};
  // A starter may give each rank cores and GPUs of its own.
  std::vector<GpuFacts> visible;
  visible.reserve(count.usable);
  for (int gpu = 0; gpu < count.usable; ++gpu) visible.push_back(describe_gpu(gpu));
  for (const auto& [host, their_cores, gpus] :
       world.all_gather(std::tuple{placement.first_local_rank, cores, visible})) {
    if (host != placement.first_local_rank) continue;
    CPU_OR(&cores, &cores, &their_cores);
    for (const GpuFacts& gpu : gpus) {
      if (std::ranges::count(own.gpus, gpu.bus_id, &GpuFacts::bus_id) == 0) own.gpus.push_back(gpu);
    }
  }
  if (placement.local_rank == 0) {
    list_software(own);
    own.limits = read_host_limits(cores);
    list_packages(own);
  }
  std::vector<HostInventory> hosts = world.all_gather(placement.local_rank == 0 ? own : HostInventory());
  std::erase_if(hosts, [](const HostInventory& host) { return host.ranks == 0; });
  return hosts;
}

std::vector<FolderFacts> probe_folders(World& world, const std::optional<std::filesystem::path>& output_dir) {
  const std::pair<const char*, std::filesystem::path> candidates[] = {
      {"working folder", std::filesystem::current_path()},
      {kOutputDirPurpose, output_dir.value_or("")},
      {"Partita's cache", cache_folder().value_or("")},
      {"Hugging Face's cache", hub_folder()}};
  std::vector<FolderFacts> folders;
  for (const auto& [purpose, path] : candidates) {
    if (std::error_code ignored; !world.broadcast(std::filesystem::is_directory(path, ignored))) continue;
    FolderFacts& folder = folders.emplace_back(FolderFacts{purpose, path});
    if (world.broadcast(access(path.c_str(), W_OK) == 0)) folder.is_shared = world.all(sees_roots_folder(world, path));
  }
  return folders;
}

}  // namespace partita
