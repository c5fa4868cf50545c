#pragma once

#include <cstdint>
#include <string>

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
};

// Nothing is offloaded yet, so the keys that ask for it are checked, and then left among the unused ones.
OffloadSettings read_offload_settings(const ConfigSection& config, const ConfigSection& zero);

}  // namespace partita
