#include "comm/simulated/simulated_link.h"

#include <algorithm>

namespace partita {
namespace {

struct VirtualEvent final : Event {
  double time = 0;
};

}  // namespace

void VirtualStream::spend(double seconds) {
  now_ = std::max(now_, host_ != nullptr ? host_->now_ : 0) + seconds;
  busy_ += seconds;
}

void VirtualStream::record(Event& event) { static_cast<VirtualEvent&>(event).time = now_; }

void VirtualStream::wait(Event& event) { now_ = std::max(now_, static_cast<VirtualEvent&>(event).time); }

void VirtualStream::synchronize() {
  if (host_ != nullptr) host_->now_ = std::max(host_->now_, now_);
}

void VirtualStream::copy(void* /*target*/, const void* /*source*/, int64_t bytes) {
  spend(static_cast<double>(bytes) / copy_speed_);
}

std::unique_ptr<Event> make_virtual_event() { return std::make_unique<VirtualEvent>(); }

void SimulatedLink::all_gather(std::vector<GatherPart> parts) {
  int64_t bytes = 0;
  for (const GatherPart& part : parts) bytes += part.shard_bytes;
  traffic_->gathered += receive_from_each_rank(bytes, speed_.bytes_per_second);
}

void SimulatedLink::reduce_scatter(std::vector<ReducePart> parts) {
  int64_t values = 0;
  for (const ReducePart& part : parts) values += part.count;
  traffic_->reduced += receive_from_each_rank(values * size_of(DType::f32), speed_.bytes_per_second);
}

void SimulatedLink::exchange(const Exchange& exchange) {
  traffic_->exchanged += receive_from_each_rank(
      exchange.bytes, exchange.stride == 0 ? speed_.bytes_per_second : speed_.direct_bytes_per_second);
}

std::unique_ptr<Collectives> SimulatedLink::split(RankSplit how) {
  auto part =
      std::make_unique<SimulatedLink>(stream_, how.size_among(ranks_), speed_of_part_ ? speed_of_part_(how) : speed_);
  part->traffic_ = traffic_;
  return part;
}

int64_t SimulatedLink::receive_from_each_rank(int64_t bytes, double bytes_per_second) {
  const int64_t received = bytes * (ranks_ - 1);
  stream_.spend(speed_.latency_seconds + static_cast<double>(received) / bytes_per_second);
  return received;
}

}  // namespace partita
