#include "comm/simulated/simulated_link.h"

#include <algorithm>

namespace partita {
namespace {

struct VirtualEvent final : Event {
  double time = 0;
};

}  // namespace

void VirtualStream::record(Event& event) { static_cast<VirtualEvent&>(event).time = now_; }

void VirtualStream::wait(Event& event) { now_ = std::max(now_, static_cast<VirtualEvent&>(event).time); }

std::unique_ptr<Event> SimulatedDevice::make_event() { return std::make_unique<VirtualEvent>(); }

void SimulatedLink::all_gather(std::vector<GatherPart> parts) {
  int64_t received = 0;
  for (const GatherPart& part : parts) received += part.shard_bytes * (ranks_ - 1);
  device_.transfer().spend(speed_.latency_seconds + static_cast<double>(received) / speed_.bytes_per_second);
}

}  // namespace partita
