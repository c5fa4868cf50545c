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
  int64_t bytes = 0;
  for (const GatherPart& part : parts) bytes += part.shard_bytes;
  receive_from_each_rank(bytes);
}

void SimulatedLink::reduce_scatter(std::vector<ReducePart> parts) {
  int64_t values = 0;
  for (const ReducePart& part : parts) values += part.count;
  receive_from_each_rank(values * size_of(DType::f32));
}

void SimulatedLink::receive_from_each_rank(int64_t bytes) {
  const auto received = static_cast<double>(bytes * (ranks_ - 1));
  device_.transfer().spend(speed_.latency_seconds + received / speed_.bytes_per_second);
}

}  // namespace partita
