#pragma once

#include "core/device.h"

namespace partita {

// Scratch space on a disk, which holds zeros at first. Offsets, sizes and host addresses are multiples of kAlignment.
class Disk {
 public:
  static constexpr int64_t kAlignment = 4096;

  virtual ~Disk() = default;
  virtual void read(Stream& stream, int64_t offset, std::byte* host, int64_t bytes) = 0;
  virtual void write(Stream& stream, int64_t offset, const std::byte* host, int64_t bytes) = 0;
};

}  // namespace partita
