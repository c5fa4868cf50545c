#include "model/checkpoint_pager.h"

namespace partita {

CheckpointPager::CheckpointPager(Device& device)
    : device_(device),
      stream_(device.make_stream()),
      copied_{device.make_event(), device.make_event()},
      order_(device) {}

void CheckpointPager::await(const Paging& block) {
  if (block.buffer >= 0) device_.compute().wait(*copied_.at(block.buffer));
}

void CheckpointPager::copy(int buffer, const std::vector<Paging::Copy>& copies, int64_t tokens, bool goes_out) {
  if (copies.empty() || tokens == 0) return;
  order_.order(device_.compute(), *stream_);
  for (const auto& [device, host] : copies)
    stream_->copy((goes_out ? host : device).data, (goes_out ? device : host).data,
                  device.slice_rows(0, tokens).bytes());
  stream_->record(*copied_.at(buffer));
}

}  // namespace partita
