#pragma once

#include "core/disk.h"
#include "launcher/commands/plan/cluster.h"

// One rank of a cluster, on a virtual clock. No kernel touches its memory, which therefore takes no room.
namespace partita {

class VirtualDevice final : public Device {
 public:
  explicit VirtualDevice(const Cluster& cluster);

  std::string kind() const override { return is_gpu_ ? "cuda" : "cpu"; }
  std::string name() const override { return "simulated"; }
  MemoryInfo memory() const override { return memory_; }
  int64_t peak_memory_bytes() override { return allocated_; }

  Buffer run_allocate(int64_t bytes) override;
  Buffer allocate_host(int64_t bytes, bool pinned) override;
  void upload(void* /*target*/, const void* /*host*/, int64_t /*bytes*/) override {}
  // Reads fp32 ones, which keep a loss and a norm finite.
  void download(void* host, const void* source, int64_t bytes) override;

  VirtualStream& compute() override { return is_gpu_ ? compute_ : host_; }
  VirtualStream& transfer() override { return transfer_; }
  VirtualStream& host() override { return host_; }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<VirtualStream>(&host_, copy_speed_); }
  std::unique_ptr<Event> make_event() override { return make_virtual_event(); }

  bool supports_graphs() const override { return false; }
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override;

 private:
  bool is_gpu_;
  MemoryInfo memory_;
  double copy_speed_;
  VirtualStream host_;
  VirtualStream compute_;
  VirtualStream transfer_;
  int64_t allocated_ = 0;
};

class VirtualDisk final : public Disk {
 public:
  // `moved` counts the bytes, both ways.
  VirtualDisk(double bytes_per_second, int64_t& moved) : speed_(bytes_per_second), moved_(moved) {}

  void read(Stream& stream, int64_t /*offset*/, std::byte* /*host*/, int64_t bytes) override { move(stream, bytes); }
  void write(Stream& stream, int64_t /*offset*/, const std::byte* /*host*/, int64_t bytes) override {
    move(stream, bytes);
  }

 private:
  void move(Stream& stream, int64_t bytes);

  double speed_;
  int64_t& moved_;
};

// Every rank is like this one.
class MirroredWorld final : public World {
 public:
  explicit MirroredWorld(const Placement& placement) : placement_(placement) {}

  Placement placement() const override { return placement_; }
  std::vector<std::string> all_gather_bytes(const std::string& value) override {
    return std::vector<std::string>(placement_.size, value);  // NOLINT(*-braced-init-list)
  }
  int64_t maximum(int64_t value) override { return value; }
  // No rank of a part would add anything either.
  std::unique_ptr<World> split(int /*color*/) override { return std::make_unique<MirroredWorld>(Placement()); }
  [[noreturn]] void abort(const std::string& message) override { throw Error("{}", message); }

 private:
  Placement placement_;
};

}  // namespace partita
