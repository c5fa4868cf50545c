#pragma once

#include "comm/simulated/simulated_link.h"
#include "comm/world.h"
#include "runtime/engine/footprint.h"
#include "runtime/job/job.h"

namespace partita {

// The shares of a processor's speeds that large kernels reach.
constexpr double kMemoryShare = 0.9;
constexpr double kMatmulShare = 0.8;

constexpr int64_t kCudaContextBytes = int64_t{1} << 29;

// What one rank's kernels run on.
struct Processor {
  double memory_bytes = 0;  // a second, like the next
  double operations = 0;
  double launch_seconds = 0;      // of each kernel
  bool fuses_matmuls = false;     // with their activations
  bool reads_ahead = false;       // so that memory traffic and arithmetic overlap
  int64_t attention_columns = 0;  // of the heads that attend at once; 0 if attention is never split
};

// The machines that a job is planned for. docs/planning.md gives the keys and their defaults.
class Cluster {
 public:
  // From the job's `cluster`, `device` and number of ranks.
  explicit Cluster(const Job& job);

  Placement placement() const {
    return {0, ranks, 0, local_ranks(), 0, ranks % local_ranks() == 0 ? std::optional(0) : std::nullopt};
  }
  // Groups of ranks have communicators of their own.
  RankMemory memory(int groups = 1) const;
  Processor processor(DType dtype) const;
  Processor host_processor() const;
  LinkSpeed link(RankSplit part = {}) const;
  double host_link_bytes_per_second() const { return 1e9 * figures_.at("host_link_gb_per_second"); }
  double disk_bytes_per_second() const { return 1e9 * figures_.at("disk_gb_per_second") / local_ranks(); }
  // With every default filled in.
  Json describe() const;

  bool has_gpus = true;
  int ranks = 1;

 private:
  int local_ranks() const { return std::min(ranks, ranks_per_host_); }
  int64_t nccl_bytes() const;

  int ranks_per_host_ = 1;
  std::optional<double> stated_nccl_gib_;
  std::map<std::string, double> figures_;
};

constexpr int kMostPlannedRanks = 1 << 14;

}  // namespace partita
