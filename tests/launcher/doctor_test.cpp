#include <gmock/gmock.h>

#include <algorithm>

#include "core/host_device.h"
#include "launcher/commands/doctor/cluster_file.h"
#include "launcher/commands/doctor/collective_checks.h"
#include "launcher/commands/doctor/diagnosis.h"
#include "launcher/commands/plan/cluster.h"

namespace partita {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kGibibyte = int64_t{1} << 30;

std::vector<std::string> texts_of(const Findings& findings) {
  std::vector<std::string> texts;
  for (const auto& [kind, text] : findings) texts.push_back((kind == Finding::Kind::problem ? "problem: " : "") + text);
  return texts;
}

std::vector<HostInventory> healthy_hosts(int count) {
  std::vector<HostInventory> hosts;
  hosts.reserve(count);
  for (int host = 0; host < count; ++host) {
    hosts.push_back({.name = fmt::format("h{}", host),
                     .ranks = 2,
                     .gpus = {{"H100", "0000:01:00.0"}, {"H100", "0000:02:00.0"}},
                     .software = {{"Linux", std::to_string(host)}, {"MPI", "4.1.4"}, {"NCCL", "2.28.3"}},
                     .packages = {{"jinja2", "3.1.6"}, {"torch", ""}},
                     .limits = {.cores = 8, .shared_memory = kGibibyte, .open_files = 1024, .has_infiniband = true}});
  }
  return hosts;
}

TEST(Diagnosis, HealthyHostsGetNoFinding) { EXPECT_THAT(diagnose_hosts(healthy_hosts(3), true), IsEmpty()); }

TEST(Diagnosis, AMismatchNamesItsHostsAndARemedy) {
  std::vector<HostInventory> hosts = healthy_hosts(9);
  hosts[5].software[2].second = "2.19.3";
  hosts[7].packages[1].second = "2.9";
  EXPECT_THAT(texts_of(diagnose_hosts(hosts, true)),
              ElementsAre("problem: the hosts differ in NCCL: 2.19.3 on h5, but 2.28.3 on h0, h1, h2 and 5 more; "
                          "install one version on all of them",
                          AllOf(HasSubstr("torch: none on h0"), HasSubstr("2.9 on h7"))));
  EXPECT_THAT(texts_of(diagnose_hosts(hosts, false)), ElementsAre(HasSubstr("torch")));
}

TEST(Diagnosis, HostsWithTheSameLowLimitShareAFinding) {
  std::vector<HostInventory> hosts = healthy_hosts(3);
  hosts[0].limits.shared_memory = hosts[2].limits.shared_memory = 64 << 20;
  hosts[1].limits.locked_memory = 8 << 20;
  EXPECT_THAT(texts_of(diagnose_hosts(hosts, true)),
              ElementsAre(AllOf(HasSubstr("on h0 and h2: /dev/shm"), HasSubstr("--shm-size")),
                          AllOf(HasSubstr("on h1: "), HasSubstr("ulimit -l"))));
}

const std::vector<std::string>& four_names() {
  static const std::vector<std::string> names{"rank 0", "rank 1", "rank 2", "rank 3"};
  return names;
}

Speeds four_even_ranks() {
  Speeds speeds{.ranks = std::vector<RankSpeeds>(4, {640e12, 40e12, 2700e9, 45e9, 50e9})};
  for (int second = 0; second < 4; ++second) {
    for (int first = 0; first < second; ++first)
      speeds.pairs_within_hosts.push_back({first, second, 300e9 + first * 9e9});
  }
  return speeds;
}

TEST(Diagnosis, ASlowRankIsNamed) {
  Speeds speeds = four_even_ranks();
  speeds.ranks[1].operations *= 0.9;
  EXPECT_THAT(diagnose_speeds(speeds, four_names(), true), IsEmpty());
  speeds.ranks[2].operations /= 2;
  EXPECT_THAT(texts_of(diagnose_speeds(speeds, four_names(), true)),
              ElementsAre(HasSubstr("rank 2 multiplies matrices at 50%")));
}

TEST(Diagnosis, ASlowLinkIsToldFromARankWithSlowLinks) {
  Speeds speeds = four_even_ranks();
  speeds.pairs_within_hosts.back().bytes_per_second = 20e9;
  EXPECT_THAT(texts_of(diagnose_speeds(speeds, four_names(), true)),
              ElementsAre(HasSubstr("the link from rank 2 to rank 3 carries 20 GB/s")));
  for (PairSpeed& pair : speeds.pairs_within_hosts) {
    if (pair.second == 3) pair.bytes_per_second = 20e9;
  }
  EXPECT_THAT(texts_of(diagnose_speeds(speeds, four_names(), true)),
              ElementsAre(HasSubstr("the links of rank 3 carry at most 20 GB/s")));
}

TEST(ClusterFile, PlanReadsBackWhatWasMeasured) {
  Speeds speeds = four_even_ranks();
  speeds.ranks.resize(16, speeds.ranks.front());
  speeds.ranks[9].operations = 600e12;
  speeds.hosts = 4;
  speeds.within_hosts = {300e9, 12e-6};
  speeds.between_hosts = {80e9, 50e-6};
  const RankMemory memory{{80 * kGibibyte, 77 * kGibibyte}, MemoryInfo{100 * kGibibyte, 90 * kGibibyte}};
  const Cluster cluster(Job({{{{"cluster", describe_measured_cluster(speeds, memory, 4)}}, "a test"}}));

  EXPECT_EQ(cluster.placement().local_size, 4);
  EXPECT_DOUBLE_EQ(kMatmulShare * cluster.processor(DType::bf16).operations, 600e12);
  EXPECT_DOUBLE_EQ(kMemoryShare * cluster.processor(DType::bf16).memory_bytes, 2700e9);
  EXPECT_DOUBLE_EQ(kMemoryShare * cluster.host_processor().memory_bytes, 45e9);
  EXPECT_DOUBLE_EQ(cluster.link().bytes_per_second, 80e9);
  EXPECT_DOUBLE_EQ(cluster.link().latency_seconds, 50e-6);
  EXPECT_DOUBLE_EQ(cluster.link({4}).bytes_per_second, 300e9);
  EXPECT_EQ(cluster.memory().device.free, 77 * kGibibyte);
  EXPECT_EQ(cluster.memory().host.value().total, 100 * kGibibyte);
}

// One rank's, of which the reduce-scatter flips the last bit of its last value.
class FaultyCollectives final : public Collectives {
 public:
  void all_gather(std::vector<GatherPart> parts) override {
    std::copy_n(parts[0].shard, parts[0].shard_bytes, parts[0].whole);
  }
  void reduce_scatter(std::vector<ReducePart> parts) override {
    const auto [whole, shard, count] = parts[0];
    std::copy_n(whole, count, shard);
    shard[count - 1] = std::nextafter(shard[count - 1], 1e9F);
  }
  void exchange(const Exchange& exchange) override { std::memmove(exchange.received, exchange.sent, exchange.bytes); }
  void swap_with(int /*partner*/, const std::byte* /*sent*/, std::byte* /*received*/, int64_t /*bytes*/) override {}
  std::unique_ptr<Collectives> split(RankSplit /*how*/) override { return nullptr; }
};

TEST(CollectiveChecks, OneWrongBitIsFound) {
  HostDevice device;
  FaultyCollectives collectives;
  const std::vector<CollectiveCheck> checks = check_collectives(*make_solo_world(), device, collectives, 0, 1);
  ASSERT_EQ(checks.size(), 4);
  for (const auto& [name, wrong_ranks] : checks)
    EXPECT_EQ(wrong_ranks.size(), name == "reduce-scatter" ? 1 : 0) << name;
}

}  // namespace
}  // namespace partita
