#pragma once

#include <cstdint>

namespace partita {

// Where a tensor is kept: DeepSpeed's offload devices none, cpu and nvme.
enum class Tier { device, host, disk };

// The settings of offload_param and offload_optimizer: what a rank keeps off its device, and the staging buffers that
// this passes through.
struct Offload {
  Tier weights = Tier::device;    // the shards
  Tier optimizer = Tier::device;  // gradients and Adam's state; Adam runs on the host unless they are on the device
  double optimizer_share = 1;     // of the units' values; the rest stays on the device

  // The staging buffers between a disk and the device. Their size is a multiple of Disk::kAlignment.
  int64_t buffer_bytes = int64_t{16} << 20;
  int64_t buffer_count = 3;
  // Adam takes offloaded parameters in pieces. Their values fill whole disk blocks in any type.
  int64_t piece_values = int64_t{4} << 20;
  int64_t piece_count = 3;
};

// An amount of memory in each tier.
struct TierBytes {
  int64_t device = 0;
  int64_t host = 0;
  int64_t disk = 0;

  TierBytes operator+(const TierBytes& other) const {
    return {device + other.device, host + other.host, disk + other.disk};
  }
};

}  // namespace partita
