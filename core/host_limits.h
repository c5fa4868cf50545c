#pragma once

#include <string>

#include "core/device.h"

// This process's host, and what it may use of it within the limits of its cgroups, as a container or Slurm sets them.
namespace partita {

std::string host_name();

MemoryInfo main_memory();
int64_t peak_resident_bytes();
// The bytes that `ulimit -v` and `ulimit -d` leave.
int64_t spare_address_space();
// The whole cores' worth of time that it may use; the largest integer if there is no quota.
int64_t core_quota();

}  // namespace partita
