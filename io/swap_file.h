#pragma once

#include <filesystem>
#include <memory>

#include "core/disk.h"

namespace partita {

// DeepSpeed's aio settings. A transfer is cut into blocks, of which `depth` are in flight.
struct DiskQueue {
  static constexpr int64_t kDeepest = 64;

  int64_t block_bytes = 1 << 20;
  int64_t depth = 8;
};

// The disk tier of NVMe offload: a file without a name in `folder`, which therefore never outlives the process. All its
// space is taken at once, so a folder that is missing or too full is an InputError.
std::unique_ptr<Disk> open_swap_file(const std::filesystem::path& folder, int64_t bytes, const DiskQueue& queue);

}  // namespace partita
