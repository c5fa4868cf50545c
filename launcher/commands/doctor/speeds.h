#pragma once

#include <optional>
#include <vector>

#include "comm/simulated/simulated_link.h"
#include "runtime/engine/backend.h"

// What the ranks and their links reach, with all of them at work at once, as in a job.
namespace partita {

// Each is for a second.
struct RankSpeeds {
  double operations = 0;  // of a large matmul in 16 bits
  double fp32_operations = 0;
  double memory_bytes = 0;       // that a matmul of one row reads
  double host_memory_bytes = 0;  // the same on the CPU
  double host_link_bytes = 0;    // copied to the GPU; 0 without one
};

struct PairSpeed {
  int first = 0;  // ranks
  int second = 0;
  double bytes_per_second = 0;  // in each direction, with both in use
};

struct Speeds {
  std::vector<RankSpeeds> ranks;
  int hosts = 1;
  // Of collectives among the ranks of each host, and among all ranks. The first is empty if hosts have one rank each,
  // or unequally many.
  std::optional<LinkSpeed> within_hosts;
  std::optional<LinkSpeed> between_hosts;
  std::vector<PairSpeed> pairs_within_hosts;
  std::vector<PairSpeed> pairs_between_hosts;

  // A gather enters each host once, so a host takes in about as much as each of its ranks does.
  double network_bytes_per_second() const { return between_hosts.value().bytes_per_second; }
};

// Collective. `backend` has formed a group for each host, if there are several and they are alike.
Speeds measure_speeds(World& world, Backend& backend);

}  // namespace partita
