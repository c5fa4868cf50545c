#pragma once

#include <cstdint>
#include <string>

#include "core/dtype.h"
#include "io/swap_file.h"
#include "partition/offload.h"

namespace partita {

class ConfigSection;

struct OffloadTarget {
  enum class Device { none, cpu, nvme };

  Device device = Device::none;
  std::string nvme_path;
  bool pins_memory = true;
  int64_t buffer_count = 5;
};

// Where a DeepSpeed config asks for shards to be kept. The defaults are DeepSpeed's.
struct OffloadSettings {
  OffloadTarget parameters;
  int64_t buffer_size = 100'000'000;  // parameters, like the next
  int64_t max_in_cpu = 1'000'000'000;

  OffloadTarget optimizer{.buffer_count = 4};
  double optimizer_share = 1;

  int64_t block_bytes = 1 << 20;  // of a read or write on NVMe
  int64_t queue_depth = 8;
  int64_t io_threads = 1;
  int64_t sub_group_size = 1'000'000'000;  // parameters

  // The sizes and counts of buffers are upper bounds: a few small ones keep a disk just as busy.
  Offload for_layout(DType dtype) const;
  DiskQueue disk_queue() const;
};

// As in DeepSpeed, parameters are offloaded only at stage 3, and the optimizer from stage 1. Keys that have no effect
// are checked, and then left among the unused ones.
OffloadSettings read_offload_settings(const ConfigSection& config, const ConfigSection& zero, int stage, bool trains);

}  // namespace partita
