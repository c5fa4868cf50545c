#include "partition/gradient_pager.h"

#include <algorithm>

// Turn t uses window t % 3, so that one window is being filled, one is in use and one is being emptied, each on its own
// stream. A window goes round these states:
//  - prefetch: the inbound stream waits until the window's last unit, and the new unit's earlier sums, have gone out.
//    It then copies those sums in and records `filled`. A unit's first turn of a step copies nothing.
//  - claim: compute waits for `filled`, and backward adds to the window.
//  - release: the outbound stream waits for compute, copies the window out and records the unit's `released_` event.
// Only streams wait for these events. The host never does.
namespace partita {

GradientPager::Memory GradientPager::take_memory(TieredArena& arena, const Layout& layout) {
  const size_t count = layout.parameters.size();
  Memory memory{std::vector<TieredTensor>(count)};
  std::vector<int64_t> offsets(count);
  int64_t largest = 0;
  for (const UnitLayout& unit : layout.units) {
    Arena window;
    for (size_t index = 0; unit.offloads_optimizer && index < unit.matrices.size(); ++index) {
      const ParameterId id = unit.matrices[index];
      const int64_t cols = layout.table.parameters[id].cols;
      memory.kept[id] = arena.take(layout.gradient_tier(), DType::f32, layout.gradient_rows(id), cols);
      offsets[id] = window.used() / size_of(DType::f32);
      window.take(DType::f32, layout.gradient_rows(id), cols);
    }
    largest = std::max(largest, window.used() / size_of(DType::f32));
  }
  for (std::vector<Tensor>& window : memory.windows) {
    const Tensor room = arena.take(Tier::device, DType::f32, 1, largest).tensor;
    for (size_t id = 0; id < count; ++id) {
      const Tensor& shape = memory.kept[id].tensor;
      window.push_back(room.slice_cols(offsets[id], 0).reshaped(shape.rows, shape.cols));
    }
  }
  return memory;
}

TierBytes GradientPager::bytes_needed(const Layout& layout) {
  return TieredArena::count([&](TieredArena& arena) { take_memory(arena, layout); }) +
         TierBytes{.host = 2 * TierCopier::host_bytes_needed(layout.offload, layout.gradient_tier() == Tier::disk)};
}

GradientPager::GradientPager(Device& device, const Layout& layout, Disk* disk)
    : device_(device),
      layout_(layout),
      arena_(TieredArena::fitted(device, /*pinned=*/true, disk,
                                 [&](TieredArena& arena) { memory_ = take_memory(arena, layout); })),
      released_(layout.units.size()),
      inbound_(device, layout.offload, layout.gradient_tier() == Tier::disk),
      outbound_(device, layout.offload, layout.gradient_tier() == Tier::disk),
      order_(device) {
  for (Window& window : windows_) window.filled = device.make_event();
  for (std::unique_ptr<Event>& event : released_) event = device.make_event();
}

void GradientPager::begin() {
  has_sums_.assign(layout_.units.size(), false);
  for (Window& window : windows_) window.turn = -1;
}

void GradientPager::prefetch(int64_t turn, UnitId unit) {
  Window& window = windows_[turn % kWindows];
  Stream& stream = inbound_->stream();
  if (window.unit) stream.wait(*released_[*window.unit]);
  if (has_sums_[unit]) {
    stream.wait(*released_[unit]);
    inbound_->fetch(copies_of(turn, unit), Tier::device);
  }
  stream.record(*window.filled);
  window.unit = unit;
  window.turn = turn;
}

void GradientPager::claim(int64_t turn, UnitId unit, std::vector<Tensor>& sums) {
  const Window& window = windows_[turn % kWindows];
  if (window.turn != turn || window.unit != unit) prefetch(turn, unit);
  device_.compute().wait(*window.filled);
  for (const ParameterId id : layout_.units[unit].matrices) sums[id] = memory_.windows[turn % kWindows][id];
}

void GradientPager::release(int64_t turn) {
  const UnitId unit = windows_[turn % kWindows].unit.value();
  order_.order(device_.compute(), outbound_->stream());
  outbound_->store(copies_of(turn, unit), Tier::device);
  outbound_->stream().record(*released_[unit]);
  has_sums_[unit] = true;
}

void GradientPager::complete() { order_.order(outbound_->stream(), device_.compute()); }

std::vector<TierCopy> GradientPager::copies_of(int64_t turn, UnitId unit) const {
  std::vector<TierCopy> copies;
  for (const ParameterId id : layout_.units[unit].matrices) {
    copies.push_back({memory_.kept[id], memory_.windows[turn % kWindows][id].data});
  }
  return copies;
}

}  // namespace partita
