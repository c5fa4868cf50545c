#include "runtime/session/core_binding.h"

#include <hwloc.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <fstream>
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

CoreSet parse_cores(const std::string& list) {
  CoreSet cores = core_set();
  hwloc_bitmap_list_sscanf(cores.get(), list.c_str());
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

// Collective. The `value` of each rank of this host that has the same `cores`, and this rank's turn among those.
std::pair<std::vector<std::string>, int64_t> gather_from_sharers(World& world, const std::string& cores,
                                                                 const std::string& value) {
  const Placement placement = world.placement();
  const std::vector all = world.all_gather(std::tuple{placement.first_local_rank, cores, value});
  std::vector<std::string> values;
  int64_t turn = 0;
  for (int rank = 0; rank < placement.size; ++rank) {
    const auto& [host, their_cores, their_value] = all[rank];
    if (rank == placement.rank) turn = std::ssize(values);
    if (host == placement.first_local_rank && their_cores == cores) values.push_back(their_value);
  }
  return {values, turn};
}

}  // namespace

std::string cores_near_device(const std::string& bus_id) {
  std::string list;
  std::ifstream("/sys/bus/pci/devices/" + bus_id + "/local_cpulist") >> list;
  return list;
}

std::string choose_near_cores(const std::string& given, const std::vector<std::string>& near, size_t turn) {
  const CoreSet all = parse_cores(given);
  const CoreSet used = core_set();
  std::vector<std::string> chosen;
  for (const std::string& list : near) {
    const CoreSet cores = parse_cores(list);
    hwloc_bitmap_and(cores.get(), cores.get(), all.get());
    if (hwloc_bitmap_iszero(cores.get()) != 0) return given;
    hwloc_bitmap_or(used.get(), used.get(), cores.get());
    chosen.push_back(describe_cores(cores));
  }
  return hwloc_bitmap_isequal(used.get(), all.get()) != 0 ? chosen.at(turn) : given;
}

void bind_cores(World& world, const RankKeys& keys, const std::string& near) {
  Topology topology(nullptr, hwloc_topology_destroy);
  std::string given;
  bool divides = false;
  // A job that has not asked to be bound runs even where it cannot be.
  const auto attempt = [&](const std::function<void()>& step) {
    check_together(world, [&] {
      try {
        step();
      } catch (const InputError& error) {
        if (keys.bind_cores_to_rank || keys.bind_core_list) throw;
        log_for_rank(error.what());
      }
    });
  };
  attempt([&] {
    const TextKey& list = keys.bind_core_list;
    const std::optional<bool> stated = keys.bind_cores_to_rank.stated();
    divides = stated.value_or(static_cast<bool>(list));
    if (!divides && (stated || near.empty() || world.placement().local_size == 1)) return;
    topology = load_topology();
    given = describe_cores(list ? read_core_list(list, bound_cores(topology)) : bound_cores(topology));
  });

  // Ranks that mpirun or srun has bound apart are each alone in their group.
  const auto [near_of_sharers, first_turn] = gather_from_sharers(world, given, near);
  const std::string cores = choose_near_cores(given, near_of_sharers, first_turn);
  const auto sharers = gather_from_sharers(world, cores, "");
  attempt([&] {
    if (divides) {
      bind_to_share(topology, parse_cores(cores), sharers.second, std::ssize(sharers.first));
    } else if (cores != given) {
      bind_to_share(topology, parse_cores(cores), 0, 1);
    }
  });
}

}  // namespace partita
