#pragma once

#include <memory>
#include <vector>

#include "core/stream_order.h"
#include "partition/tiered_arena.h"

namespace partita {

// One copy, in either direction, between a matrix where it is kept and the memory that computes on it. A matrix on a
// disk must start on a block.
struct TierCopy {
  TieredTensor stored;
  std::byte* memory = nullptr;
};

// Copies matrices between tiers. The copies are enqueued on one stream, which must outlive the copier.
//
// Between a disk and the device they go in pieces through a few pinned staging buffers, with the disk on a second
// stream. Each call forks that stream from the first and joins it again, so a graph can capture it.
class TierCopier {
 public:
  // Only a copier that `reaches_disk` from the device has staging buffers.
  TierCopier(Device& device, Stream& stream, const Offload& offload, bool reaches_disk);

  static int64_t host_bytes_needed(const Offload& offload, bool reaches_disk) {
    return reaches_disk ? offload.buffer_count * offload.buffer_bytes : 0;
  }

  // `fetch` copies each matrix into its `memory`, and `store` copies it back. `tier` is where that memory lies. Host
  // memory must come from a TieredArena, since a disk moves whole blocks.
  void fetch(const std::vector<TierCopy>& copies, Tier tier);
  void store(const std::vector<TierCopy>& copies, Tier tier);

  Stream& stream() const { return stream_; }

 private:
  enum class Direction { fetch, store };

  struct StagingBuffer {
    std::byte* memory = nullptr;
    std::unique_ptr<Event> filled;
    std::unique_ptr<Event> emptied;
  };

  void copy(const std::vector<TierCopy>& copies, Tier tier, Direction direction);
  void relay(const std::vector<TierCopy>& copies, Direction direction);

  Stream& stream_;
  int64_t buffer_bytes_;
  Buffer buffers_;
  std::vector<StagingBuffer> staging_;
  std::unique_ptr<Stream> disk_stream_;
  StreamOrder order_;
};

// A TierCopier on a stream of its own.
class CopyStream {
 public:
  CopyStream(Device& device, const Offload& offload, bool reaches_disk)
      : stream_(device.make_stream()), copier_(device, *stream_, offload, reaches_disk) {}

  TierCopier* operator->() { return &copier_; }

 private:
  std::unique_ptr<Stream> stream_;
  TierCopier copier_;
};

// Blocking copies between a matrix in any tier, or any rows of one, and ordinary host memory, for loading and saving.
// Both first wait for the compute stream.
void write_tiered(Device& device, const TieredTensor& target, const void* host);
void read_tiered(Device& device, const TieredTensor& source, void* host);

}  // namespace partita
