#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace partita {

// Rank r's shard lands at whole + r * shard_bytes.
struct GatherPart {
  const std::byte* shard = nullptr;
  std::byte* whole = nullptr;
  int64_t shard_bytes = 0;
};

// Collectives on device memory, enqueued on the device's transfer stream. Every rank makes the same calls in order.
class Collectives {
 public:
  virtual ~Collectives() = default;
  virtual void all_gather(std::vector<GatherPart> parts) = 0;
};

}  // namespace partita
