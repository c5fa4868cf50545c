#include "runtime/engine/cache_and_tape.h"

#include <algorithm>
#include <utility>

namespace partita {

CacheAndTape::CacheAndTape(Device& device, TrainingKernels* kernels, const Model& model, const MemoryPlan& plan,
                           KvCache& cache)
    : device_(device), kernels_(kernels), spec_(model.spec()) {
  Arena counter;
  cache.take_slots(counter);
  const int64_t tape_bytes = plan.footprint.training.device;
  overlap_ = std::min(counter.used(), tape_bytes);
  memory_ = device.allocate(std::max(counter.used(), tape_bytes));

  Arena slots = Arena::within(memory_, counter.used());
  cache.take_slots(slots);
  if (!plan.capacity.has(PassKind::train)) return;
  Arena tape = Arena::within(memory_, tape_bytes);
  if (const int64_t bytes = plan.footprint.training.host; bytes > 0) {
    offloaded_ = Arena(device.allocate_host(bytes, /*pinned=*/true), bytes);
    pager_.emplace(device);
  }
  training_.emplace(tape, offloaded_, model, plan.layout.dtype, plan.capacity.training, plan.tape);
}

bool CacheAndTape::turn_to_training() {
  const bool was_cache = holder_ == Holder::cache;
  if (turn_to(Holder::training)) training().scratch.fill_positions(device_, spec_);
  return was_cache;
}

// Either side expects the zeros of a new allocation in its padding.
bool CacheAndTape::turn_to(Holder holder) {
  const Holder before = std::exchange(holder_, holder);
  if (before == holder) return false;
  if (before != Holder::nobody) {
    constexpr int64_t kCols = Device::kAlignment / sizeof(float);
    kernels_->clear(Tensor::dense(memory_.get(), DType::f32, overlap_ / Device::kAlignment, kCols));
  }
  return true;
}

}  // namespace partita
