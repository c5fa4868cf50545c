#include "launcher/commands/doctor/cluster_file.h"

#include <algorithm>
#include <cmath>

#include "launcher/commands/plan/cluster.h"

namespace partita {

Json describe_measured_cluster(const Speeds& speeds, const RankMemory& memory, int ranks_per_host) {
  const bool has_gpus = memory.host.has_value();
  Json keys{{"device", has_gpus ? "cuda" : "cpu"}, {"ranks", speeds.ranks.size()}, {"ranks_per_host", ranks_per_host}};
  const auto set = [&](const char* key, double value) { keys[key] = Json::parse(fmt::format("{:.4g}", value)); };
  const auto slowest = [&](double RankSpeeds::*speed) { return std::ranges::min(speeds.ranks, {}, speed).*speed; };

  set("tflops", slowest(&RankSpeeds::operations) / kMatmulShare / 1e12);
  set("fp32_tflops", slowest(&RankSpeeds::fp32_operations) / kMatmulShare / 1e12);
  set("host_memory_gib", static_cast<double>(memory.host.value_or(memory.device).total * ranks_per_host) / 0x1p30);
  set("host_memory_gb_per_second", slowest(&RankSpeeds::host_memory_bytes) * ranks_per_host / kMemoryShare / 1e9);
  if (has_gpus) {
    set("memory_gib", static_cast<double>(memory.device.total) / 0x1p30);
    set("memory_gb_per_second", slowest(&RankSpeeds::memory_bytes) / kMemoryShare / 1e9);
    set("host_link_gb_per_second", slowest(&RankSpeeds::host_link_bytes) / 1e9);
    const int64_t links = memory.device.total - memory.device.free - kCudaContextBytes;
    if (speeds.ranks.size() > 1 && links > 0) set("nccl_memory_gib", static_cast<double>(links) / 0x1p30);
  }
  if (speeds.ranks.size() == 1) return keys;

  // Where no link within a host was measured, the network's figures stand for it.
  const LinkSpeed inner = speeds.within_hosts ? *speeds.within_hosts
                                              : LinkSpeed{speeds.network_bytes_per_second(),
                                                          speeds.between_hosts.value().latency_seconds / 2};
  set("link_gb_per_second", inner.bytes_per_second / 1e9);
  set("link_latency_us", 1e6 * inner.latency_seconds);
  if (!speeds.between_hosts) return keys;
  const double added = std::max(speeds.between_hosts->latency_seconds - inner.latency_seconds, 1e-6);
  set("network_gb_per_second", speeds.network_bytes_per_second() / 1e9);
  set("network_latency_us", 1e6 * added / std::ceil(std::log2(speeds.hosts)));
  return keys;
}

}  // namespace partita
