#include "core/host_limits.h"

#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>

#include "core/error.h"

namespace partita {
namespace {

// The value of a "Key: N kB" line under /proc.
int64_t proc_bytes(const char* path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size())) * 1024;
  }
  throw Error("{} has no {}", path, key);
}

// This process's cgroup for `controller` and all those above it, in version 2's hierarchy and in version 1's. A
// container may show only the upper ones.
std::vector<std::filesystem::path> cgroups_of(const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream file("/proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(file, number, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(std::filesystem::path("/sys/fs/cgroup") / controllers);
    for (const auto& part : std::filesystem::path(path).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

// None for a file that is absent, or reads "max".
std::optional<int64_t> number_in(const std::filesystem::path& path) {
  int64_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

// What a cgroup uses, less cached files, which the kernel drops as memory runs short.
int64_t bytes_held_by(const std::filesystem::path& cgroup, bool is_version_2) {
  int64_t bytes = number_in(cgroup / (is_version_2 ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  const std::string prefix = is_version_2 ? "" : "total_";
  std::ifstream statistics(cgroup / "memory.stat");
  std::string key;
  for (int64_t value = 0; statistics >> key >> value;) {
    if (key == prefix + "active_file" || key == prefix + "inactive_file") bytes -= value;
  }
  return std::max<int64_t>(bytes, 0);
}

}  // namespace

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

MemoryInfo main_memory() {
  MemoryInfo info{proc_bytes("/proc/meminfo", "MemTotal:"), proc_bytes("/proc/meminfo", "MemAvailable:")};
  for (const std::filesystem::path& cgroup : cgroups_of("memory")) {
    const std::optional<int64_t> newer = number_in(cgroup / "memory.max");
    const std::optional<int64_t> limit = newer ? newer : number_in(cgroup / "memory.limit_in_bytes");
    if (!limit) continue;
    info.total = std::min(info.total, *limit);
    info.free = std::clamp<int64_t>(*limit - bytes_held_by(cgroup, newer.has_value()), 0, info.free);
  }
  return info;
}

int64_t peak_resident_bytes() { return proc_bytes("/proc/self/status", "VmHWM:"); }

int64_t spare_address_space() {
  int64_t spare = std::numeric_limits<int64_t>::max();
  for (const auto& [resource, key] : {std::pair{RLIMIT_AS, "VmSize:"}, {RLIMIT_DATA, "VmData:"}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
      spare = std::min(spare, static_cast<int64_t>(limit.rlim_cur) - proc_bytes("/proc/self/status", key));
    }
  }
  return spare;
}

int64_t core_quota() {
  int64_t cores = std::numeric_limits<int64_t>::max();
  for (const std::filesystem::path& cgroup : cgroups_of("cpu")) {
    int64_t quota = number_in(cgroup / "cpu.cfs_quota_us").value_or(0);
    int64_t period = number_in(cgroup / "cpu.cfs_period_us").value_or(0);
    std::ifstream(cgroup / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return cores;
}

}  // namespace partita
