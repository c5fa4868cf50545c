// Prints each part as soon as it is known, so that a collective which hangs leaves the earlier ones on the screen.
#include <fmt/ranges.h>

#include <algorithm>

#include "launcher/commands/console.h"
#include "launcher/commands/doctor/cluster_file.h"
#include "launcher/commands/doctor/collective_checks.h"
#include "launcher/commands/doctor/diagnosis.h"
#include "launcher/commands/doctor/model_checks.h"
#include "launcher/commands/table.h"
#include "runtime/report/figures.h"
#include "runtime/report/folder_contents.h"
#include "runtime/session/job_description.h"
#include "runtime/session/origin.h"

namespace partita {
namespace {

std::string limit_text(const std::optional<int64_t>& bytes) {
  return bytes ? size_text(static_cast<double>(*bytes)) : "unlimited";
}

std::string versions_text(const Facts& versions) {
  std::vector<std::string> parts;
  for (const auto& [name, version] : versions) {
    if (!version.empty())
      parts.push_back(version.find(name) == std::string::npos ? fmt::format("{} {}", name, version) : version);
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

TextTable describe_host(const HostInventory& host) {
  const HostLimits& limits = host.limits;
  TextTable lines{{"Ranks", std::to_string(host.ranks)},
                  {"Cores", std::to_string(limits.cores)},
                  {"Memory", limit_text(limits.memory)}};
  for (const GpuFacts& gpu : host.gpus)
    lines.push_back({"GPU", fmt::format("{}, {}, at {}", gpu.name, limit_text(gpu.memory), gpu.bus_id)});
  if (host.gpus.empty()) lines.push_back({"GPU", "none: " + host.why_no_gpu});
  lines.push_back({"Software", versions_text(host.software)});
  lines.push_back({"Packages", host.python_failure.empty() ? versions_text(host.packages) : host.python_failure});
  lines.push_back({"Limits", fmt::format("open files {}, locked memory {}, address space {}, /dev/shm {}",
                                         limits.open_files ? std::to_string(*limits.open_files) : "unlimited",
                                         limit_text(limits.locked_memory), limit_text(limits.address_space),
                                         limit_text(limits.shared_memory))});
  return lines;
}

template <typename Item>
std::string range_text(const std::vector<Item>& items, double Item::*speed, double unit, std::string_view name) {
  const auto [least, most] = std::ranges::minmax(items, {}, speed);
  const std::string low = fmt::format("{:.4g}", least.*speed / unit);
  const std::string high = fmt::format("{:.4g}", most.*speed / unit);
  return low == high ? fmt::format("{} {}", low, name) : fmt::format("{} to {} {}", low, high, name);
}

TextTable describe_speeds(const Speeds& speeds, bool uses_gpus) {
  TextTable lines{{"Matmul in 16 bits", range_text(speeds.ranks, &RankSpeeds::operations, 1e12, "TFLOP/s")},
                  {"Matmul in fp32", range_text(speeds.ranks, &RankSpeeds::fp32_operations, 1e12, "TFLOP/s")},
                  {"Main memory", range_text(speeds.ranks, &RankSpeeds::host_memory_bytes, 1e9, "GB/s")}};
  if (uses_gpus) {
    lines.push_back({"GPU memory", range_text(speeds.ranks, &RankSpeeds::memory_bytes, 1e9, "GB/s")});
    lines.push_back({"Copy to the GPU", range_text(speeds.ranks, &RankSpeeds::host_link_bytes, 1e9, "GB/s")});
  }
  for (const auto& [where, link, pairs] : {std::tuple{"within a host", speeds.within_hosts, speeds.pairs_within_hosts},
                                           {"between hosts", speeds.between_hosts, speeds.pairs_between_hosts}}) {
    if (link) {
      lines.push_back(
          {fmt::format("Gather {}", where),
           fmt::format("{:.4g} GB/s, latency {:.0f} µs", link->bytes_per_second / 1e9, link->latency_seconds * 1e6)});
    }
    if (!pairs.empty())
      lines.push_back({fmt::format("Pairs {}", where), range_text(pairs, &PairSpeed::bytes_per_second, 1e9, "GB/s")});
  }
  return lines;
}

// Every rank reaches the same findings, and rank 0 prints.
class Checkup {
 public:
  explicit Checkup(const Invocation& call)
      : world_(call.world), gpu_(call.gpu), names_(world_.all_gather(name_rank(world_.placement()))) {}

  void list_hosts(const std::optional<std::filesystem::path>& output_dir) {
    const std::vector<HostInventory> hosts = take_inventory(world_);
    for (const HostInventory& host : hosts) print("Host " + host.name, describe_host(host));
    add(diagnose_hosts(hosts, world_.any(gpu_.has_value())));

    const std::vector<FolderFacts> folders = probe_folders(world_, output_dir);
    TextTable lines;
    for (const auto& [purpose, path, is_shared] : folders) {
      const char* state = !is_shared          ? "read-only"
                          : hosts.size() == 1 ? "writable"
                          : *is_shared        ? "shared by all hosts"
                                              : "not shared";
      lines.push_back({purpose, fmt::format("{} is {}", path.string(), state)});
    }
    print("Folders", lines);
    add(diagnose_folders(folders));
  }

  // Returns the cluster's description, or null if the ranks cannot work together.
  Json exercise() {
    try {
      bool computes_in_bf16 = false;
      Json cluster = exercise_backend(computes_in_bf16);
      TextTable lines;
      for (const auto& [name, difference] : check_small_model(world_, gpu_, computes_in_bf16)) {
        lines.push_back({name, difference.empty() ? "the same" : difference});
        if (!difference.empty()) {
          add_problem(fmt::format("{} goes wrong: {}; find the host by running doctor on fewer, and leave it out", name,
                                  difference));
        }
      }
      print("A small model, against one rank", lines);
      return cluster;
    } catch (const Refusal& refusal) {
      add_problem(refusal.what());
      return nullptr;
    }
  }

  // Returns whether there is no problem.
  bool conclude() const {
    const auto problems = std::ranges::count(findings_, Finding::Kind::problem, &Finding::kind);
    std::string text;
    for (const auto& [kind, finding] : findings_)
      text += fmt::format("{}: {}\n", kind == Finding::Kind::problem ? "Problem" : "Warning", finding);
    say(fmt::format("{}Problems: {}. Warnings: {}.\n", text, problems, std::ssize(findings_) - problems));
    return problems == 0;
  }

 private:
  Json exercise_backend(bool& computes_in_bf16) {
    const Placement placement = world_.placement();
    Backend backend = open_backend(world_, gpu_);
    const BackendUse use(backend);
    computes_in_bf16 = world_.all(backend.device->computes_in_bf16());
    const RankMemory memory = least_share_of_memory(world_, backend);
    if (placement.size > 1) check_links("among all ranks", backend, *backend.collectives, {});
    if (placement.spans_hosts() && placement.host && placement.local_size > 1) {
      const int hosts = placement.size / placement.local_size;
      backend.form_groups(world_, hosts);
      check_links("within each host", backend, *backend.group.within, {hosts});
      check_links("between the hosts' replicas", backend, *backend.group.replicas, {hosts, /*in_runs=*/true});
    }
    const Speeds speeds = measure_speeds(world_, backend);
    print("Speed of a rank", describe_speeds(speeds, gpu_.has_value()));
    add(diagnose_speeds(speeds, names_, gpu_.has_value()));
    return describe_measured_cluster(speeds, memory, static_cast<int>(world_.maximum(placement.local_size)));
  }

  void check_links(const std::string& where, const Backend& backend, Collectives& collectives, RankSplit part) {
    const Placement placement = world_.placement();
    TextTable lines;
    for (const auto& [name, wrong_ranks] : check_collectives(
             world_, *backend.device, collectives, part.place_of(placement.shard()), part.size_among(placement.size))) {
      lines.push_back({name, wrong_ranks.empty() ? "right" : "WRONG"});
      if (wrong_ranks.empty()) continue;
      std::vector<std::string> names;
      names.reserve(wrong_ranks.size());
      for (const int rank : wrong_ranks) names.push_back(names_[rank]);
      add_problem(fmt::format("the {} {} gives wrong values to {}; {}", name, where, list_briefly(names),
                              gpu_ ? "try NCCL_P2P_DISABLE=1, and if that helps, turn off PCI ACS and the IOMMU"
                                   : "try another of Open MPI's transports, and test those hosts' memory"));
    }
    print("Collectives " + where, lines);
  }

  void add(const Findings& findings) { findings_.insert(findings_.end(), findings.begin(), findings.end()); }
  void add_problem(std::string text) { findings_.push_back({Finding::Kind::problem, std::move(text)}); }

  void print(const std::string& title, TextTable lines) const {
    for (auto& cells : lines) cells.front().insert(0, "  ");
    say(fmt::format("{}\n{}\n", title, lay_out_table(lines, /*aligns_right=*/false)));
  }

  void say(const std::string& text) const {
    if (world_.is_root()) print_result(as_message(text));
  }

  World& world_;
  std::optional<int> gpu_;
  std::vector<std::string> names_;  // of the ranks
  Findings findings_;
};

}  // namespace

int run_doctor(const Invocation& call) {
  World& world = call.world;
  const std::optional<std::filesystem::path> folder =
      read_together(world, [&] { return call.job.output.output_dir.stated(); });
  std::optional<OutputFolder> output;
  std::optional<std::filesystem::path> results;
  if (folder) results = begin_one_result(world, *folder, describe_job("doctor", call.job), kClusterFile, output);
  JobFacts facts{JobFacts::Command::doctor};
  add_starter(facts);
  if (world.is_root()) print_keys_without_effect(call.job, facts);

  Checkup checkup(call);
  checkup.list_hosts(folder);
  const Json cluster = checkup.exercise();
  const bool is_healthy = checkup.conclude();
  if (output && results && world.is_root() && !cluster.is_null()) {
    output->write_results({{kClusterFile, as_text(cluster)}});
    print_note(fmt::format("to plan a job for these hosts, pass --cluster {}", (*results / kClusterFile).string()));
  }
  return is_healthy ? 0 : 1;
}

}  // namespace partita
