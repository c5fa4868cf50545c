#pragma once

#include <memory>
#include <vector>

#include "core/stream_order.h"
#include "partition/tiered_arena.h"

namespace partita {

// A stored matrix, and its place in the memory that computes on it. One on a disk starts on a block.
struct Move {
  Stored stored;
  std::byte* memory = nullptr;
};

// Copies matrices between tiers, in the order of one stream.
//
// Between a disk and the device they go in pieces through a few pinned buffers, with the disk on a second stream. Each
// call starts that stream from the first and joins it again, so a graph can hold it.
class Mover {
 public:
  // Without `reaches_disk`, it has no buffers.
  Mover(Device& device, Stream& stream, const Offload& offload, bool reaches_disk);

  static int64_t host_bytes_needed(const Offload& offload, bool reaches_disk) {
    return reaches_disk ? offload.buffer_count * offload.buffer_bytes : 0;
  }

  // `tier` is that of the moves' memory. On the host, it comes from a TieredArena.
  void fetch(const std::vector<Move>& moves, Tier tier);
  void store(const std::vector<Move>& moves, Tier tier);

  Stream& stream() const { return stream_; }

 private:
  enum class Direction { fetch, store };

  struct Relay {
    std::byte* memory = nullptr;
    std::unique_ptr<Event> filled;
    std::unique_ptr<Event> emptied;
  };

  void move(const std::vector<Move>& moves, Tier tier, Direction direction);
  void relay(const std::vector<Move>& moves, Direction direction);

  Stream& stream_;
  int64_t buffer_bytes_;
  Buffer buffers_;
  std::vector<Relay> relays_;
  std::unique_ptr<Stream> disk_stream_;
  StreamOrder order_;
};

// A mover on a stream of its own.
class Lane {
 public:
  Lane(Device& device, const Offload& offload, bool reaches_disk)
      : stream_(device.make_stream()), mover_(device, *stream_, offload, reaches_disk) {}

  Mover* operator->() { return &mover_; }

 private:
  std::unique_ptr<Stream> stream_;
  Mover mover_;
};

// Between a stored matrix, or any rows of one, and ordinary host memory. Both first wait for the compute stream, and
// return when they are done with `host`.
void write_stored(Device& device, const Stored& target, const void* host);
void read_stored(Device& device, const Stored& source, void* host);

}  // namespace partita
