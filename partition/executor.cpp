#include "partition/executor.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace partita {
namespace {

int64_t streaming_slot_bytes(const Layout& layout, const Plan& plan) {
  int64_t bytes = 0;
  for (size_t unit = 0; unit < layout.units.size(); ++unit) {
    if (!plan.pinned[unit]) bytes = std::max(bytes, layout.units[unit].slot_bytes);
  }
  return bytes;
}

}  // namespace

int64_t Executor::bytes_needed(const Layout& layout, const Plan& plan) {
  int64_t bytes = plan.slot_count * streaming_slot_bytes(layout, plan);
  for (size_t unit = 0; unit < layout.units.size(); ++unit) {
    if (plan.pinned[unit] && plan.gathered[unit]) bytes += layout.units[unit].slot_bytes;
  }
  return bytes;
}

TierBytes Executor::buffer_bytes_needed(const Layout& layout, const Schedule& schedule, int64_t decode_rows) {
  TierBytes bytes{.host = TierCopier::host_bytes_needed(layout.offload, layout.offload.weights == Tier::disk)};
  for (const Segment& segment : schedule) {
    if (segment.in_place) bytes.device = InPlace::bytes_needed(layout, segment, decode_rows);
  }
  return bytes;
}

Executor::Executor(Device& device, Kernels& kernels, Collectives* collectives, const ShardStore& store,
                   Schedule schedule, Plan plan, TrainingKernels* training, int64_t decode_rows, Timeline* timeline)
    : device_(device),
      kernels_(kernels),
      training_(training),
      timeline_(timeline),
      collectives_(collectives),
      store_(&store),
      layout_(store.layout()),
      schedule_(std::move(schedule)),
      plan_(std::move(plan)),
      pinned_(layout_.units.size()),
      streaming_(plan_.slot_count),
      arena_(device, bytes_needed(layout_, plan_)),
      order_(device),
      copier_(device, device.transfer(), layout_.offload, layout_.offload.weights == Tier::disk) {
  const auto allocate = [this](Slot& slot, int64_t bytes) {
    slot.memory = arena_.take(layout_.dtype, 1, bytes / size_of(layout_.dtype)).data;
    slot.filled = device_.make_event();
  };
  for (Slot& slot : streaming_) allocate(slot, streaming_slot_bytes(layout_, plan_));
  for (size_t unit = 0; unit < pinned_.size(); ++unit) {
    if (plan_.pinned[unit] && plan_.gathered[unit]) allocate(pinned_[unit], layout_.units[unit].slot_bytes);
  }
  for (size_t segment = 0; segment < schedule_.size(); ++segment) {
    const Mode mode = schedule_[segment].mode;
    if (first_segments_.emplace(mode, segment).second) ++traces_[mode].recorded;
    if (schedule_[segment].in_place)
      in_place_.emplace(device, kernels, *collectives, store, schedule_[segment], decode_rows);
  }
  warm_up();
}

// Nothing waits here: each lease waits for its own unit, so the next pass overlaps these gathers.
void Executor::warm_up() {
  if (const auto& entry = plan_.segments.front().entry; entry && streaming_[entry->slot].unit != entry->unit) {
    gather(entry->unit, streaming_[entry->slot]);
  }
  for (const size_t unit : in_order_of_use(schedule_, pinned_.size())) gather_if_pinned(static_cast<UnitId>(unit));
}

void Executor::gather_if_pinned(UnitId unit) {
  if (plan_.pinned[unit] && plan_.gathered[unit] && !pinned_[unit].unit) gather(unit, pinned_[unit]);
}

void Executor::change_weights(const std::function<void()>& change, std::function<void(UnitId)> settle) {
  settle_all();
  await_all();
  order_.compute_after_transfer();  // gathers read the shards, and replicas write them
  change();
  for (std::vector<Slot>* slots : {&streaming_, &pinned_}) {
    for (Slot& slot : *slots) {
      if (!slot.unit || layout_.units[*slot.unit].is_constant) continue;
      live_ -= layout_.units[*slot.unit].size;
      slot.unit.reset();
    }
  }
  settle_ = std::move(settle);
  if (!settle_) warm_up();
}

void Executor::settle_all() {
  if (!settle_) return;
  for (const size_t unit : in_order_of_use(schedule_, pinned_.size())) {
    settle_(static_cast<UnitId>(unit));
    gather_if_pinned(static_cast<UnitId>(unit));
  }
  settle_ = {};
  if (layout_.groups > 1) order_.compute_after_transfer();  // decoding in place reads the shards that replicas write
}

void Executor::run(size_t segment, const Pass& pass) {
  begin_pass(segment);
  pass(*this);
  end_pass();
}

Executor::Captured Executor::capture(size_t segment, const Pass& pass) {
  enter(segment);
  await_all();
  const GatherCounts before = std::exchange(counts_, {});
  std::unique_ptr<Graph> graph = device_.capture([&] {
    run(segment, pass);
    await_all();
  });
  return {segment, std::move(graph), std::exchange(counts_, before)};
}

void Executor::replay(const Captured& captured) {
  enter(captured.segment);
  await_all();
  captured.graph->launch();
  counts_ += captured.counts;
}

void Executor::drain() {
  device_.transfer().synchronize();
  device_.compute().synchronize();
}

// Does nothing when the segments run in the schedule's order, except after a repeating one, which cannot know
// that its last pass is the last.
void Executor::enter(size_t segment) {
  if (schedule_[segment].mode != Mode::train) settle_all();
  const std::optional<Fetch>& entry = plan_.segments[segment].entry;
  if (entry && streaming_[entry->slot].unit != entry->unit) issue(*entry);
}

void Executor::begin_pass(size_t segment) {
  enter(segment);
  position_ = Position{segment};
}

void Executor::end_pass() {
  const Position end = position_.value();
  const size_t segment = end.segment;
  if (schedule_[segment].in_place) in_place_->end_pass();
  position_.reset();

  const Mode mode = schedule_[segment].mode;
  if (end.on_trace && end.use == schedule_[segment].uses.size()) {
    for (const Fetch& fetch : plan_.segments[segment].fetches.back()) issue(fetch);
    if (first_segments_.at(mode) == segment) ++traces_[mode].replayed;
  } else {
    ++traces_[mode].invalidations;
    if (schedule_[segment].repeats) enter(segment);
  }
}

void Executor::acquire(UnitId unit) {
  if (!position_ || leased_)
    throw Error("{} was leased outside a pass, or beside another", layout_.table.unit_names[unit]);
  Position& at = *position_;
  const std::vector<UnitId>& uses = schedule_[at.segment].uses;
  if (!schedule_[at.segment].in_place && !plan_.gathered[unit] && layout_.units[unit].size > 0) {
    throw Error("{} is never gathered, but a pass needs it whole", layout_.table.unit_names[unit]);
  }
  at.on_trace = at.on_trace && at.use < uses.size() && uses[at.use] == unit;
  leased_ = unit;
  if (settle_) {
    settle_(unit);
    gather_if_pinned(unit);
    if (at.use + 1 < uses.size()) gather_if_pinned(uses[at.use + 1]);
  }
  if (!schedule_[at.segment].in_place) {
    Slot& source = slot_for(unit, at);
    await(source);
    leased_slot_ = &source;
  }
  ++at.use;
  if (timeline_ != nullptr) timeline_->begin(Timeline::Lane::compute, layout_.table.unit_names[unit]);
}

void Executor::release() noexcept {
  leased_.reset();
  if (timeline_ != nullptr) timeline_->end(Timeline::Lane::compute);
}

Executor::Slot& Executor::slot_for(UnitId unit, const Position& at) {
  int slot = 0;
  if (at.on_trace) {
    const SegmentPlan& steps = plan_.segments[at.segment];
    for (const Fetch& fetch : steps.fetches[at.use]) issue(fetch);
    slot = steps.slots[at.use];
  } else if (!plan_.pinned[unit]) {
    issue({unit, slot, /*on_demand=*/true});
  }
  return plan_.pinned[unit] ? pinned_[unit] : streaming_[slot];
}

// They must stay where they are after their leases, and lie end to end.
bool Executor::can_join(Matrices matrices) const {
  const std::byte* end = nullptr;
  for (ParameterId id = matrices.first; id <= matrices.last; ++id) {
    const UnitId unit = layout_.table.parameters[id].unit.value();
    const bool is_pinned = pinned_[unit].memory != nullptr && !schedule_[position_.value().segment].in_place;
    if (layout_.parameters[id].sharded && !is_pinned) return false;
    const Tensor matrix = whole_in(&pinned_[unit], id);
    if (id > matrices.first && matrix.data != end) return false;
    end = matrix.data + matrix.bytes();
  }
  return true;
}

void Executor::linear(Matrices weight, const LinearOp& op) {
  if (!runs_in_place(weight.last)) return kernels_.linear(whole(weight), op);
  collectives_->of(layout_.table.unit_names[leased_.value()]);
  counts_.exchanged_bytes += in_place_->linear(weight.last, op);
}

void Executor::expert_linear(ParameterId stack, const ExpertLinearOp& op) {
  if (!runs_in_place(stack)) return kernels_.expert_linear(whole(stack), op);
  collectives_->of(layout_.table.unit_names[leased_.value()]);
  counts_.exchanged_bytes += in_place_->expert_linear(stack, op);
}

void Executor::embed(Matrices table, const EmbedOp& op) {
  if (!runs_in_place(table.last)) return kernels_.embed(whole(table), op);
  collectives_->of(layout_.table.unit_names[leased_.value()]);
  counts_.exchanged_bytes += in_place_->embed(table.last, op);
}

void Executor::linear_backward(ParameterId weight, const LinearBackwardOp& op) {
  training_->matmul({.left = op.output_gradient,
                     .right = whole(weight),
                     .output = op.input_gradient,
                     .accumulate = op.accumulate,
                     .activation = op.activation});
}

bool Executor::runs_in_place(ParameterId id) const {
  return in_place_ && schedule_[position_->segment].in_place && layout_.parameters[id].sharded &&
         layout_.table.parameters[id].unit == leased_;
}

Tensor Executor::whole(Matrices matrices) const {
  const Parameter& last = layout_.table.parameters[matrices.last];
  if (last.unit != leased_ || (layout_.parameters[matrices.last].sharded && leased_slot_->unit != leased_)) {
    throw Error("{} is not in the leased unit", last.pieces.front().name);
  }
  Tensor all = whole_in(leased_slot_, matrices.last);
  for (ParameterId id = matrices.first; id < matrices.last; ++id) {
    const int64_t rows = layout_.table.parameters[id].rows;
    all = all.slice_rows(-rows, all.rows + rows);
  }
  return all;
}

Tensor Executor::whole_in(const Slot* slot, ParameterId id) const {
  const Parameter& parameter = layout_.table.parameters[id];
  const ParameterLayout& place = layout_.parameters[id];
  if (!place.sharded) return store_->stored(id).slice_rows(0, parameter.rows);
  return Tensor::dense(slot->memory + place.slot_offset, layout_.dtype, parameter.rows, parameter.cols);
}

void Executor::issue(const Fetch& fetch) {
  gather(fetch.unit, streaming_[fetch.slot]);
  if (fetch.on_demand) ++counts_.prefetch_misses;
}

void Executor::gather(UnitId unit, Slot& slot) {
  if (settle_) settle_(unit);
  const UnitLayout& contents = layout_.units[unit];
  std::vector<GatherPart> parts;
  std::vector<TierCopy> offloaded;
  for (const ParameterId id : contents.sharded) {
    const TieredTensor& shard = store_->place(id);
    const int64_t bytes = shard.tensor.bytes();
    std::byte* const whole = slot.memory + layout_.parameters[id].slot_offset;
    if (shard.tier != Tier::device) offloaded.push_back({shard, whole + layout_.rank_in_group() * bytes});
    parts.push_back({shard.tier == Tier::device ? shard.tensor.data : offloaded.back().memory, whole, bytes});
  }
  order_.transfer_after_compute();
  if (timeline_ != nullptr) timeline_->begin(Timeline::Lane::gathers, layout_.table.unit_names[unit]);
  copier_.fetch(offloaded, Tier::device);
  if (layout_.group_size() > 1) collectives_->of(layout_.table.unit_names[unit]).all_gather(std::move(parts));
  if (timeline_ != nullptr) timeline_->end(Timeline::Lane::gathers);
  device_.transfer().record(*slot.filled);
  slot.awaited = false;

  live_ += contents.size - (slot.unit ? layout_.units[*slot.unit].size : 0);
  peak_live_ = std::max(peak_live_, live_);
  slot.unit = unit;
  counts_.gathered_bytes += contents.foreign_bytes;
}

void Executor::await(Slot& slot) {
  if (!std::exchange(slot.awaited, true)) device_.compute().wait(*slot.filled);
}

void Executor::await_all() {
  for (Slot& slot : pinned_) await(slot);
  for (Slot& slot : streaming_) await(slot);
}

}  // namespace partita
