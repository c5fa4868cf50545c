#include "launcher/commands/doctor/diagnosis.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

namespace partita {
namespace {

using Hosts = std::vector<HostInventory>;
using enum Finding::Kind;

// Below these shares of their fellows' speed. Links vary more from one measurement to the next.
constexpr double kSlowRankShare = 0.7;
constexpr double kSlowLinkShare = 0.5;

// `value_of` is empty for a host that has nothing to compare.
template <typename ValueOf>
void compare_hosts(const Hosts& hosts, std::string_view what, ValueOf value_of, const Finding& remedy,
                   Findings& findings) {
  std::map<std::string, std::vector<std::string>> holders;
  for (const HostInventory& host : hosts) {
    if (const std::optional<std::string> value = value_of(host)) holders[*value].push_back(host.name);
  }
  if (holders.size() < 2) return;
  std::vector<std::string> parts;
  parts.reserve(holders.size());
  for (const auto& [value, names] : holders)
    parts.push_back(fmt::format("{} on {}", value.empty() ? "none" : value, list_briefly(names)));
  findings.push_back(
      {remedy.kind, fmt::format("the hosts differ in {}: {}; {}", what, fmt::join(parts, ", but "), remedy.text)});
}

std::optional<std::string> version_in(const Facts& versions, std::string_view name) {
  const auto found = std::ranges::find(versions, name, &Facts::value_type::first);
  return found != versions.end() ? std::optional(found->second) : std::nullopt;
}

void find_mismatches(const Hosts& hosts, bool uses_gpus, Findings& findings) {
  const auto compare_software = [&](const char* name, const Finding& remedy) {
    compare_hosts(
        hosts, name, [&](const HostInventory& host) { return version_in(host.software, name); }, remedy, findings);
  };
  compare_software("MPI", {problem, "install one version of Open MPI on all of them"});
  if (uses_gpus) {
    compare_software("NCCL", {problem, "install one version on all of them"});
    compare_software("cuBLAS", {problem, "install one version on all of them, since each may round differently"});
    compare_software("driver", {warning, "install one version on all of them"});
    const auto kinds_of_gpu = [](const HostInventory& host) {
      std::set<std::string> kinds;
      for (const GpuFacts& gpu : host.gpus) kinds.insert(gpu.name);
      return fmt::format("{}", fmt::join(kinds, " and "));
    };
    compare_hosts(hosts, "GPUs", kinds_of_gpu,
                  {warning, "choose one kind, since the slowest sets the pace and each may round differently"},
                  findings);
  }
  compare_hosts(
      hosts, "their numbers of ranks", [](const HostInventory& host) { return std::to_string(host.ranks); },
      {warning, "give them equally many, so that weights can be sharded within each host"}, findings);

  const auto working = std::ranges::find(hosts, "", &HostInventory::python_failure);
  for (const auto& package : working != hosts.end() ? working->packages : Facts()) {
    compare_hosts(
        hosts, package.first, [&](const HostInventory& host) { return version_in(host.packages, package.first); },
        {warning, "give them the same Python environment"}, findings);
  }
}

// Hosts with the same trouble share one finding.
void find_shortcomings(const Hosts& hosts, bool uses_gpus, Findings& findings) {
  constexpr int64_t kEnoughBytes = int64_t{1} << 30;
  constexpr int64_t kSpareFiles = 256;
  int64_t ranks = 0;
  for (const HostInventory& host : hosts) ranks += host.ranks;
  std::map<std::string, std::vector<std::string>> troubled;
  for (const HostInventory& host : hosts) {
    const auto note = [&](bool holds, const std::string& text) {
      if (holds) troubled[text].push_back(host.name);
    };
    const HostLimits& limits = host.limits;
    note(!host.python_failure.empty(),
         host.python_failure + "; hub names and chat templates need Python, so set PARTITA_PYTHON");
    for (const auto& [name, use] : {std::pair{"huggingface_hub", "hub names"}, {"jinja2", "chat templates"}})
      note(version_in(host.packages, name) == "", fmt::format("{0} need {1}; run pip install {1}", use, name));
    note(host.ranks > limits.cores, "there are more ranks than cores; start fewer ranks, or ask for more cores");
    note(limits.open_files.value_or(INT64_MAX) < ranks + kSpareFiles,
         fmt::format("too few files may be open for {} ranks; raise ulimit -n", ranks));
    note(limits.has_infiniband && hosts.size() > 1 && limits.locked_memory.value_or(kEnoughBytes) < kEnoughBytes,
         "too little memory may be locked for InfiniBand; set ulimit -l unlimited, or Docker's --ulimit memlock=-1");
    if (!uses_gpus) continue;
    note(!host.cuda_failure.empty(), host.cuda_failure);
    note(!host.gpus.empty() && host.ranks > std::ssize(host.gpus),
         "ranks share a GPU, which is slow; start one rank for each GPU");
    note(host.ranks > 1 && limits.shared_memory < kEnoughBytes,
         "/dev/shm is under 1 GiB, which NCCL may exhaust; enlarge it, as with Docker's --shm-size 1g");
    note(limits.address_space.has_value(),
         "the address space is limited, and CUDA reserves much; set ulimit -v unlimited");
  }
  for (const auto& [text, names] : troubled)
    findings.push_back({warning, fmt::format("on {}: {}", list_briefly(names), text)});
}

// The speed of healthy fellows, even if more than half are slow.
double upper_quartile(std::vector<double> speeds) {
  std::ranges::sort(speeds);
  return speeds.at(3 * speeds.size() / 4);
}

void find_slow_ranks(const std::vector<RankSpeeds>& ranks, const std::vector<std::string>& names, bool uses_gpus,
                     Findings& findings) {
  const char* remedy = uses_gpus ? "look for other programs, throttling or a narrow PCIe link with nvidia-smi -q"
                                 : "look for other programs there, and give every rank as many cores";
  for (const auto& [what, speed] : {std::pair{"multiplies matrices", &RankSpeeds::operations},
                                    {"reads its memory", &RankSpeeds::memory_bytes},
                                    {"copies to its GPU", &RankSpeeds::host_link_bytes}}) {
    std::vector<double> speeds;
    speeds.reserve(ranks.size());
    for (const RankSpeeds& rank : ranks) speeds.push_back(rank.*speed);
    const double usual = upper_quartile(speeds);
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      if (speeds[rank] >= kSlowRankShare * usual) continue;
      findings.push_back({warning, fmt::format("{} {} at {:.0f}% of the others' speed, and all wait for it; {}",
                                               names[rank], what, 100 * speeds[rank] / usual, remedy)});
    }
  }
}

// `links` are all within hosts, or all between them. A rank that has several, all of them slow, takes the blame.
void find_slow_links(const std::vector<PairSpeed>& links, const std::vector<std::string>& names, const char* remedy,
                     Findings& findings) {
  if (links.empty()) return;
  std::vector<double> speeds;
  speeds.reserve(links.size());
  for (const PairSpeed& link : links) speeds.push_back(link.bytes_per_second);
  const double usual = upper_quartile(speeds);
  std::vector<std::vector<double>> of_rank(names.size());
  for (const PairSpeed& link : links) {
    for (const int rank : {link.first, link.second}) of_rank[rank].push_back(link.bytes_per_second);
  }
  const auto is_blamed = [&](int rank) {
    return of_rank[rank].size() > 1 && std::ranges::max(of_rank[rank]) < kSlowLinkShare * usual;
  };
  const auto report = [&](const std::string& subject, double speed) {
    findings.push_back({warning, fmt::format("{} {:.3g} GB/s, where others carry {:.3g}; {}", subject, speed / 1e9,
                                             usual / 1e9, remedy)});
  };
  for (int rank = 0; rank < std::ssize(names); ++rank) {
    if (is_blamed(rank))
      report(fmt::format("the links of {} carry at most", names[rank]), std::ranges::max(of_rank[rank]));
  }
  for (const auto& [first, second, speed] : links) {
    if (speed < kSlowLinkShare * usual && !is_blamed(first) && !is_blamed(second))
      report(fmt::format("the link from {} to {} carries", names[first], names[second]), speed);
  }
}

}  // namespace

std::string list_briefly(std::vector<std::string> names) {
  constexpr size_t kMostNames = 4;
  if (names.size() > kMostNames) {
    names[kMostNames - 1] = fmt::format("{} more", names.size() - kMostNames + 1);
    names.resize(kMostNames);
  }
  if (names.size() < 2) return names.at(0);
  return fmt::format("{} and {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

Findings diagnose_hosts(const Hosts& hosts, bool uses_gpus) {
  Findings findings;
  find_mismatches(hosts, uses_gpus, findings);
  find_shortcomings(hosts, uses_gpus, findings);
  return findings;
}

Findings diagnose_folders(const std::vector<FolderFacts>& folders) {
  Findings findings;
  for (const FolderFacts& folder : folders) {
    if (folder.purpose != kOutputDirPurpose || folder.is_shared.value_or(false)) continue;
    findings.push_back({warning, fmt::format("the hosts do not share {}; train into a folder that all of them mount",
                                             folder.path.string())});
  }
  return findings;
}

Findings diagnose_speeds(const Speeds& speeds, const std::vector<std::string>& names, bool uses_gpus) {
  Findings findings;
  find_slow_ranks(speeds.ranks, names, uses_gpus, findings);
  find_slow_links(speeds.pairs_within_hosts, names,
                  uses_gpus ? "see whether nvidia-smi topo -m shows the connections that you expect"
                            : "look for other programs there",
                  findings);
  find_slow_links(speeds.pairs_between_hosts, names, "check the cable, the switch's port and the network card",
                  findings);
  // About what a management network carries: 10 Gb/s beside GPUs, and otherwise under 1 Gb/s.
  if (speeds.between_hosts && speeds.network_bytes_per_second() < (uses_gpus ? 1.5e9 : 0.08e9)) {
    findings.push_back(
        {warning, fmt::format("the network carries {:.3g} GB/s into a host; if there is a faster one, name it with {}",
                              speeds.network_bytes_per_second() / 1e9,
                              uses_gpus ? "NCCL_SOCKET_IFNAME or NCCL_IB_HCA" : "Open MPI's btl_tcp_if_include")});
  }
  return findings;
}

}  // namespace partita
