#include "runtime/session/core_binding.h"

#include <hwloc.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <memory>

#include "comm/agreement.h"
#include "comm/rank_log.h"

namespace partita {
namespace {

using CoreSet = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;
using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

CoreSet core_set(hwloc_bitmap_t cores = hwloc_bitmap_alloc()) { return {cores, hwloc_bitmap_free}; }

void check_hwloc(int status, const char* action) {
  if (status != 0) throw InputError("cannot {}: {}; leave out bind_cores_to_rank", action, std::strerror(errno));
}

// As 0-3,8.
std::string describe_cores(const CoreSet& cores) {
  std::string text(hwloc_bitmap_list_snprintf(nullptr, 0, cores.get()), '\0');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, cores.get());
  return text;
}

Topology load_topology() {
  hwloc_topology_t created = nullptr;
  check_hwloc(hwloc_topology_init(&created), "list this host's cores");
  Topology topology(created, hwloc_topology_destroy);
  check_hwloc(hwloc_topology_load(created), "list this host's cores");
  return topology;
}

CoreSet bound_cores(const Topology& topology) {
  CoreSet cores = core_set();
  check_hwloc(hwloc_get_cpubind(topology.get(), cores.get(), HWLOC_CPUBIND_PROCESS), "list this rank's cores");
  return cores;
}

CoreSet read_core_list(const TextKey& list, const CoreSet& given) {
  const std::string text = list.value();
  CoreSet cores = core_set();
  if (text.find_first_not_of("0123456789,- ") != std::string::npos || text.starts_with('-') ||
      hwloc_bitmap_list_sscanf(cores.get(), text.c_str()) != 0 || hwloc_bitmap_weight(cores.get()) <= 0) {
    list.refuse("it must be written as 1,3-5,7");
  }
  if (hwloc_bitmap_isincluded(cores.get(), given.get()) == 0) {
    list.refuse(fmt::format("this rank may use only {}", describe_cores(given)));
  }
  return cores;
}

void bind_to_share(const Topology& topology, const CoreSet& cores, int64_t turn, int64_t ranks) {
  check_hwloc(hwloc_topology_restrict(topology.get(), cores.get(), 0), "divide the cores");
  hwloc_obj_t root = hwloc_get_root_obj(topology.get());
  std::vector<hwloc_bitmap_t> shares(ranks);
  check_hwloc(hwloc_distrib(topology.get(), &root, 1, shares.data(), ranks, INT_MAX, 0), "divide the cores");
  const CoreSet share = core_set(hwloc_bitmap_dup(shares[turn]));
  std::for_each(shares.begin(), shares.end(), hwloc_bitmap_free);
  check_hwloc(hwloc_set_cpubind(topology.get(), share.get(), HWLOC_CPUBIND_PROCESS), "bind this rank's cores");
  log_for_rank("bound to cores " + describe_cores(bound_cores(topology)));
}

}  // namespace

void bind_cores(World& world, const RankKeys& keys) {
  Topology topology(nullptr, hwloc_topology_destroy);
  CoreSet cores = core_set();
  check_together(world, [&] {
    const TextKey& list = keys.bind_core_list;
    if (!keys.bind_cores_to_rank.stated().value_or(static_cast<bool>(list))) return;
    topology = load_topology();
    cores = list ? read_core_list(list, bound_cores(topology)) : bound_cores(topology);
  });

  // Ranks that mpirun or srun has bound apart are each alone in their group.
  const Placement placement = world.placement();
  const std::pair group{placement.first_local_rank, describe_cores(cores)};
  const std::vector groups = world.all_gather(group);
  check_together(world, [&] {
    if (topology == nullptr) return;
    bind_to_share(topology, cores, std::count(groups.begin(), groups.begin() + placement.rank, group),
                  std::count(groups.begin(), groups.end(), group));
  });
}

}  // namespace partita
