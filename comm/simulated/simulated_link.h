#pragma once

#include <limits>

#include "comm/collectives.h"
#include "core/host_device.h"

// A device and a network that only keep time, on which the real executor runs to predict a job's speed.
namespace partita {

// A stream that only keeps time: the moment at which its work so far would end.
class VirtualStream final : public Stream {
 public:
  VirtualStream() = default;
  // No work starts before `host`, which may be null, has given it.
  VirtualStream(VirtualStream* host, double copy_bytes_per_second) : host_(host), copy_speed_(copy_bytes_per_second) {}

  void spend(double seconds);
  double now() const { return now_; }
  double busy() const { return busy_; }

  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override;
  void copy(void* target, const void* source, int64_t bytes) override;
  void call(std::function<void()> /*task*/) override {}

 private:
  VirtualStream* host_ = nullptr;
  double copy_speed_ = std::numeric_limits<double>::infinity();
  double now_ = 0;
  double busy_ = 0;
};

std::unique_ptr<Event> make_virtual_event();

// Main memory, with both streams on a virtual clock.
class SimulatedDevice : public HostDevice {
 public:
  VirtualStream& compute() override { return compute_; }
  VirtualStream& transfer() override { return transfer_; }
  std::unique_ptr<Event> make_event() override { return make_virtual_event(); }
  std::unique_ptr<StreamClock> make_clock() override { return nullptr; }

 private:
  VirtualStream compute_;
  VirtualStream transfer_;
};

struct LinkSpeed {
  double bytes_per_second = 0;  // into a rank
  double latency_seconds = 0;
  double direct_bytes_per_second =
      bytes_per_second;  // when each rank gets bytes of its own, which no other can pass on
};

// The bytes that one rank has received.
struct LinkTraffic {
  int64_t gathered = 0;
  int64_t reduced = 0;
  int64_t exchanged = 0;
};

// Collectives that charge their time to the transfer stream, and move no data.
class SimulatedLink final : public Collectives {
 public:
  using SpeedOfPart = std::function<LinkSpeed(RankSplit)>;

  // Without `speed_of_part`, parts of the ranks have the same speed.
  SimulatedLink(VirtualStream& transfer, int ranks, LinkSpeed speed, SpeedOfPart speed_of_part = {})
      : stream_(transfer), ranks_(ranks), speed_(speed), speed_of_part_(std::move(speed_of_part)) {}

  void all_gather(std::vector<GatherPart> parts) override;
  void reduce_scatter(std::vector<ReducePart> parts) override;
  void exchange(const Exchange& exchange) override;
  void swap_with(int /*partner*/, const std::byte* /*sent*/, std::byte* /*received*/, int64_t bytes) override {
    stream_.spend(speed_.latency_seconds + static_cast<double>(bytes) / speed_.direct_bytes_per_second);
  }
  std::unique_ptr<Collectives> split(RankSplit how) override;

  // With that of its parts.
  const LinkTraffic& traffic() const { return *traffic_; }

 private:
  // Returns the bytes from all other ranks.
  int64_t receive_from_each_rank(int64_t bytes, double bytes_per_second);

  VirtualStream& stream_;
  int ranks_;
  LinkSpeed speed_;
  SpeedOfPart speed_of_part_;
  std::shared_ptr<LinkTraffic> traffic_ = std::make_shared<LinkTraffic>();
};

}  // namespace partita
