#include "partition/tier_copier.h"

#include <algorithm>

namespace partita {
namespace {

int64_t whole_blocks(int64_t bytes) { return round_up(bytes, Disk::kAlignment); }

// Reads the blocks that hold `stored`, a few megabytes at a time. `use` gets each stretch of the matrix, with its
// distance from the matrix's start; with `writes_back`, the blocks then return to the disk.
void visit_blocks(Device& device, const TieredTensor& stored, bool writes_back,
                  const std::function<void(std::byte* stretch, int64_t done, int64_t bytes)>& use) {
  constexpr int64_t kBytesAtOnce = int64_t{8} << 20;
  const int64_t end = stored.offset + stored.tensor.bytes();
  const int64_t start = stored.offset / Disk::kAlignment * Disk::kAlignment;
  const Buffer blocks = device.allocate_host(std::min(kBytesAtOnce, whole_blocks(end - start)), /*pinned=*/false);
  for (int64_t first = start; first < end; first += kBytesAtOnce) {
    const int64_t from = std::max(first, stored.offset);
    const int64_t to = std::min(first + kBytesAtOnce, end);
    const int64_t bytes = whole_blocks(to - first);
    if (!writes_back || to - from < bytes) stored.disk->read(device.host(), first, blocks.get(), bytes);
    use(blocks.get() + (from - first), from - stored.offset, to - from);
    if (writes_back) stored.disk->write(device.host(), first, blocks.get(), bytes);
  }
}

}  // namespace

TierCopier::TierCopier(Device& device, Stream& stream, const Offload& offload, bool reaches_disk)
    : stream_(stream), buffer_bytes_(offload.buffer_bytes), order_(device) {
  if (!reaches_disk) return;
  buffers_ = device.allocate_host(host_bytes_needed(offload, reaches_disk), /*pinned=*/true);
  for (int64_t index = 0; index < offload.buffer_count; ++index) {
    staging_.push_back({buffers_.get() + index * buffer_bytes_, device.make_event(), device.make_event()});
  }
  disk_stream_ = device.make_stream();
}

void TierCopier::fetch(const std::vector<TierCopy>& copies, Tier tier) { copy(copies, tier, Direction::fetch); }

void TierCopier::store(const std::vector<TierCopy>& copies, Tier tier) { copy(copies, tier, Direction::store); }

void TierCopier::copy(const std::vector<TierCopy>& copies, Tier tier, Direction direction) {
  const bool fetches = direction == Direction::fetch;
  std::vector<TierCopy> relayed;
  for (const TierCopy& one : copies) {
    const auto& [stored, memory] = one;
    const int64_t bytes = stored.tensor.bytes();
    if (bytes == 0) continue;
    if (stored.tier != Tier::disk) {
      stream_.copy(fetches ? memory : stored.tensor.data, fetches ? stored.tensor.data : memory, bytes);
    } else if (tier == Tier::device) {
      relayed.push_back(one);
    } else if (fetches) {
      stored.disk->read(stream_, stored.offset, memory, whole_blocks(bytes));
    } else {
      stored.disk->write(stream_, stored.offset, memory, whole_blocks(bytes));
    }
  }
  if (!relayed.empty()) relay(relayed, direction);
}

void TierCopier::relay(const std::vector<TierCopy>& copies, Direction direction) {
  const bool fetches = direction == Direction::fetch;
  Stream& filler = fetches ? *disk_stream_ : stream_;
  Stream& emptier = fetches ? stream_ : *disk_stream_;
  order_.order(stream_, *disk_stream_);
  size_t piece = 0;
  for (const auto& [stored, memory] : copies) {
    for (int64_t done = 0; done < stored.tensor.bytes(); done += buffer_bytes_, ++piece) {
      const int64_t bytes = std::min(buffer_bytes_, stored.tensor.bytes() - done);
      const StagingBuffer& buffer = staging_[piece % staging_.size()];
      if (piece >= staging_.size()) filler.wait(*buffer.emptied);
      if (fetches) {
        stored.disk->read(filler, stored.offset + done, buffer.memory, whole_blocks(bytes));
      } else {
        filler.copy(buffer.memory, memory + done, bytes);
      }
      filler.record(*buffer.filled);
      emptier.wait(*buffer.filled);
      if (fetches) {
        emptier.copy(memory + done, buffer.memory, bytes);
      } else {
        stored.disk->write(emptier, stored.offset + done, buffer.memory, whole_blocks(bytes));
      }
      emptier.record(*buffer.emptied);
    }
  }
  order_.order(*disk_stream_, stream_);
}

void write_tiered(Device& device, const TieredTensor& target, const void* host) {
  if (target.tier == Tier::device) return device.upload(target.tensor.data, host, target.tensor.bytes());
  device.compute().synchronize();
  if (target.tier == Tier::host) return device.host().copy(target.tensor.data, host, target.tensor.bytes());
  visit_blocks(device, target, /*writes_back=*/true, [&](std::byte* stretch, int64_t done, int64_t bytes) {
    device.host().copy(stretch, static_cast<const std::byte*>(host) + done, bytes);
  });
}

void read_tiered(Device& device, const TieredTensor& source, void* host) {
  if (source.tier == Tier::device) return device.download(host, source.tensor.data, source.tensor.bytes());
  device.compute().synchronize();
  if (source.tier == Tier::host) return device.host().copy(host, source.tensor.data, source.tensor.bytes());
  visit_blocks(device, source, /*writes_back=*/false, [&](std::byte* stretch, int64_t done, int64_t bytes) {
    device.host().copy(static_cast<std::byte*>(host) + done, stretch, bytes);
  });
}

}  // namespace partita
