#pragma once

#include "comm/collectives.h"
#include "core/host_device.h"

namespace partita {

// A stream that only keeps time: the moment at which its work so far would end.
class VirtualStream final : public Stream {
 public:
  void spend(double seconds) {
    now_ += seconds;
    busy_ += seconds;
  }
  double now() const { return now_; }
  double busy() const { return busy_; }

  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override {}

 private:
  double now_ = 0;
  double busy_ = 0;
};

// Main memory, with both streams on a virtual clock.
class SimulatedDevice : public HostDevice {
 public:
  VirtualStream& compute() override { return compute_; }
  VirtualStream& transfer() override { return transfer_; }
  std::unique_ptr<Event> make_event() override;

 private:
  VirtualStream compute_;
  VirtualStream transfer_;
};

struct LinkSpeed {
  double bytes_per_second = 0;
  double latency_seconds = 0;
};

// Charges each collective to the transfer stream, and moves no data.
class SimulatedLink final : public Collectives {
 public:
  SimulatedLink(SimulatedDevice& device, int ranks, LinkSpeed speed) : device_(device), ranks_(ranks), speed_(speed) {}

  void all_gather(std::vector<GatherPart> parts) override;
  void reduce_scatter(std::vector<ReducePart> parts) override;

 private:
  void receive_from_each_rank(int64_t bytes);

  SimulatedDevice& device_;
  int ranks_;
  LinkSpeed speed_;
};

}  // namespace partita
