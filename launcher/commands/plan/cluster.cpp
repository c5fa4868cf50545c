#include "launcher/commands/plan/cluster.h"

#include <cmath>
#include <numeric>

#include "launcher/commands/plan/gpu_presets.h"
#include "runtime/job/slots.h"

namespace partita {
namespace {

struct Figure {
  std::string_view key;
  double of_gpu_host;  // eight H100s on NVLink, each with a 400 Gb/s network card
  double of_cpu_host;  // 0: the CPU has no use for it
};

constexpr Figure kFigures[] = {
    {"memory_gib", 79, 0},
    {"memory_gb_per_second", 3000, 0},
    {"tflops", 798, 0.1},
    {"fp32_tflops", 50, 0.1},
    {"host_memory_gib", 1024, 64},
    {"host_memory_gb_per_second", 200, 20},
    {"host_link_gb_per_second", 50, 0},
    {"disk_gb_per_second", 25, 2},
    {"link_gb_per_second", 350, 3},
    {"link_latency_us", 15, 10},
    {"network_gb_per_second", 360, 1},
    {"network_latency_us", 15, 50},
};

constexpr const char* kOnlyForGpus = "that describes a GPU; for CPU ranks, give the host_ figures";

constexpr int64_t kAttentionColumns = int64_t{132} * 256;  // an H100's

int64_t bytes_of(double gibibytes) { return static_cast<int64_t>(gibibytes * 0x1p30); }

}  // namespace

Cluster::Cluster(const Job& job) {
  const Settings stated = read_cluster_keys(job.sharding.cluster.setting());
  std::vector<std::string_view> known{"device", "gpu", "ranks", "ranks_per_host", "nccl_memory_gib"};
  for (const Figure& figure : kFigures) known.push_back(figure.key);
  stated.require_known(
      known, [&](std::string_view key) { return job.find(key) != nullptr ? "in the job, not in its cluster" : ""; });

  const ChoiceKey& device = job.ranks.device;
  has_gpus = (stated.has("device") ? device.read({stated, "device"}) : device.stated()) != "cpu";
  for (const auto& [key, of_gpu_host, of_cpu_host] : kFigures) {
    const Setting setting(stated, key);
    if (const double usual = has_gpus ? of_gpu_host : of_cpu_host; usual > 0) {
      figures_.emplace(key, setting.positive(1e9).value_or(usual));
    } else if (setting) {
      setting.refuse(kOnlyForGpus);
    }
  }
  const Setting nccl(stated, "nccl_memory_gib");
  if (nccl && !has_gpus) nccl.refuse(kOnlyForGpus);
  stated_nccl_gib_ = nccl.positive(1e9);

  if (const std::vector<Host> listed = job.hosts.hostfile ? choose_hosts(job) : std::vector<Host>(); !listed.empty()) {
    ranks = 0;
    for (const Host& host : listed) {
      ranks += static_cast<int>(host.slots.size());
      ranks_per_host_ = std::max(ranks_per_host_, static_cast<int>(host.slots.size()));
    }
    return;
  }
  // As on the launcher's command line, num_ranks is for each of num_nodes.
  const std::optional<int64_t> launched = job.ranks.num_ranks.stated_up_to(kMostPlannedRanks);
  const std::optional<int64_t> hosts = job.hosts.num_nodes.stated_up_to(kMostPlannedRanks);
  const int64_t per_host = stated.integer("ranks_per_host", 1, kMostPlannedRanks).value_or(8);
  const int64_t total = hosts      ? *hosts * launched.value_or(per_host)
                        : launched ? *launched
                                   : stated.integer("ranks", 1, kMostPlannedRanks).value_or(1);
  if (total > kMostPlannedRanks)
    job.hosts.num_nodes.refuse(fmt::format("a plan has at most {} ranks", kMostPlannedRanks));
  ranks = static_cast<int>(total);
  ranks_per_host_ = static_cast<int>(hosts ? total / *hosts : per_host);
}

RankMemory Cluster::memory(int groups) const {
  const int64_t host = bytes_of(figures_.at("host_memory_gib")) / local_ranks();
  if (!has_gpus) return {{host, host}};
  const int64_t device = bytes_of(figures_.at("memory_gib"));
  return {{device, std::max<int64_t>(device - kCudaContextBytes - (groups > 1 ? 2 : 1) * nccl_bytes(), 0)},
          MemoryInfo{host, host}};
}

// From the sizes in NCCL 2.28. A connection has a buffer for each protocol, on its receiver. A channel has one for the
// ring, one for the tree, and one from each other GPU of the host.
int64_t Cluster::nccl_bytes() const {
  constexpr int64_t kConnectionMebibytes = 10;
  constexpr int64_t kMulticastMebibytes = 32;  // for each GPU of the host, through NVSwitch
  constexpr int64_t kNetworkMebibytes = 512;
  if (ranks == 1) return 0;
  if (stated_nccl_gib_) return bytes_of(*stated_nccl_gib_);
  const bool has_nvlink = figures_.at("link_gb_per_second") >= 100;
  const int64_t channels = has_nvlink ? 32 : 4;
  return (channels * (local_ranks() + 1) * kConnectionMebibytes +
          (has_nvlink ? local_ranks() * kMulticastMebibytes : 0) + (ranks > local_ranks() ? kNetworkMebibytes : 0))
         << 20;
}

Processor Cluster::processor(DType dtype) const {
  const double operations = 1e12 * figures_.at(dtype == DType::f32 ? "fp32_tflops" : "tflops");
  if (!has_gpus) return {host_processor().memory_bytes, operations, 2e-6};
  return {1e9 * figures_.at("memory_gb_per_second"),
          operations,
          2e-6,
          /*fuses_matmuls=*/true,
          /*reads_ahead=*/true,
          kAttentionColumns};
}

Processor Cluster::host_processor() const {
  return {1e9 * figures_.at("host_memory_gb_per_second") / local_ranks(), 1e12, 2e-6};
}

// Between hosts, a gather enters each host once, through the network cards of the ranks that take part there.
LinkSpeed Cluster::link(RankSplit part) const {
  const LinkSpeed inner{1e9 * figures_.at("link_gb_per_second"), 1e-6 * figures_.at("link_latency_us")};
  const int all_hosts = static_cast<int>(ceil_div(ranks, ranks_per_host_));
  const int hosts = !placement().host ? all_hosts
                    : part.in_runs    ? std::min(part.step, all_hosts)
                                      : all_hosts / std::gcd(part.step, all_hosts);
  if (hosts == 1) return inner;
  const double card = 1e9 * figures_.at("network_gb_per_second") / ranks_per_host_;
  return {std::min(inner.bytes_per_second, card * static_cast<double>(ceil_div(part.size_among(ranks), hosts))),
          inner.latency_seconds + std::ceil(std::log2(hosts)) * 1e-6 * figures_.at("network_latency_us"),
          std::min(inner.bytes_per_second, card)};
}

Json Cluster::describe() const {
  Json keys{{"device", has_gpus ? "cuda" : "cpu"}, {"ranks", ranks}, {"ranks_per_host", ranks_per_host_}};
  for (const Figure& figure : kFigures) {
    if (const auto found = figures_.find(std::string(figure.key)); found != figures_.end())
      keys[found->first] = found->second;
  }
  if (has_gpus && ranks > 1)
    keys["nccl_memory_gib"] = stated_nccl_gib_.value_or(static_cast<double>(nccl_bytes()) / 0x1p30);
  return keys;
}

}  // namespace partita
