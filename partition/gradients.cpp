#include "partition/gradients.h"

#include <algorithm>
#include <numeric>
#include <utility>

// Backward works on one unit at a time. That is a turn: it starts at the unit's first write (start_turn) and ends at
// `finish`. Turns use two slots alternately, so that one unit is reduced while backward computes the next. A unit
// that is all frozen has no turn.
//
// From stage 2, a slot has room for a unit's whole gradient, and goes round these states:
//  - Open: backward writes the gradient into the slot.
//  - Busy: `finish` has enqueued its reduce-scatter. A parameter's first one in a step lands in its sum. A later one
//    lands in the slot itself, and the parameter joins `to_add`.
//  - Settled: when the slot is next needed, or at `complete`, compute waits for the reduction and adds `to_add` to the
//    sums. Sums are thus taken in the order of the finishes, whatever the timing.
//
// Below stage 2, and on one rank, backward adds straight to whole sums, which are reduced in place at the unit's last
// finish. The slots then have no memory, and only track the reductions of offloaded units.
//
// An offloaded unit's sums are in a window of the GradientPager from the start of its turn until it is released: at
// `finish`, or when its slot is settled if a reduction is under way. Its squares are summed at its last release, while
// it is still on the device. Parameters without a unit are all-reduced together at `complete`.
namespace partita {
namespace {

constexpr int64_t kAlignedValues = Device::kAlignment / sizeof(float);

// Lays `ids` end to end from the start of `room`, padded as whole matrices, and returns the values that they take.
int64_t lay_out(const Layout& layout, const std::vector<ParameterId>& ids, const Tensor& room,
                std::vector<Tensor>& tensors) {
  int64_t used = 0;
  for (const ParameterId id : ids) {
    const int64_t rows = layout.padded_rows(id);
    const int64_t cols = layout.table.parameters[id].cols;
    tensors[id] = room.slice_cols(used, rows * cols).reshaped(rows, cols);
    used += round_up(rows * cols, kAlignedValues);
  }
  return used;
}

}  // namespace

Gradients::Memory Gradients::take_memory(Arena& arena, const Layout& layout) {
  Memory memory{std::vector<Tensor>(layout.parameters.size())};
  const int64_t small = lay_out(layout, layout.small, {}, memory.sums);
  memory.small = arena.take(DType::f32, layout.ranks, round_up(ceil_div(small, layout.ranks), kAlignedValues));
  lay_out(layout, layout.small, memory.small, memory.sums);

  int64_t largest = 0;
  for (const UnitLayout& unit : layout.units) {
    largest = std::max(largest, lay_out(layout, unit.matrices, {}, memory.sums));
    for (const ParameterId id : unit.matrices) {
      memory.sums[id] = arena.take(DType::f32, unit.offloads_optimizer ? 0 : layout.gradient_rows(id),
                                   layout.table.parameters[id].cols);
    }
  }
  for (size_t slot = 0; layout.shards_gradients() && slot < memory.slots.size(); ++slot) {
    const Tensor room = arena.take(DType::f32, 1, largest);
    memory.slots[slot].resize(layout.parameters.size());
    for (const UnitLayout& unit : layout.units) lay_out(layout, unit.matrices, room, memory.slots[slot]);
  }
  memory.partial_squares = arena.take(DType::f32, std::ssize(layout.units) + 1, TrainingKernels::kPartialSums);
  return memory;
}

TierBytes Gradients::bytes_needed(const Layout& layout) {
  Arena counter;
  take_memory(counter, layout);
  const TierBytes own{counter.used()};
  return layout.offload.optimizer == Tier::device ? own : own + GradientPager::bytes_needed(layout);
}

Gradients::Gradients(Device& device, TrainingKernels& kernels, Collectives* collectives, const Layout& layout,
                     std::vector<UnitId> finishes, Disk* disk)
    : device_(device),
      kernels_(kernels),
      collectives_(collectives),
      layout_(layout),
      finishes_(std::move(finishes)),
      arena_(Arena::fitted(device, [&](Arena& arena) { memory_ = take_memory(arena, layout); })),
      slots_{Slot{device.make_event()}, Slot{device.make_event()}},
      order_(device) {
  std::erase_if(finishes_, [&](UnitId unit) { return layout.units[unit].matrices.empty(); });
  if (layout.offload.optimizer != Tier::device) pager_.emplace(device, layout, disk);
}

void Gradients::begin(int64_t micro_batches, float norm_scale) {
  norm_scale_ = norm_scale;
  turns_ = micro_batches * std::ssize(finishes_);
  turn_ = 0;
  finishes_left_.assign(layout_.units.size(), 0);
  for (const UnitId unit : finishes_) finishes_left_[unit] += micro_batches;
  written_.assign(memory_.sums.size(), false);
  has_sum_.assign(memory_.sums.size(), false);
  is_squared_.assign(memory_.sums.size(), false);
  kernels_.clear(memory_.small);
  kernels_.clear(memory_.partial_squares);
  if (pager_) pager_->begin();
}

MatrixGradient Gradients::open_matrix(ParameterId weight, bool can_square) {
  const Parameter& parameter = layout_.table.parameters[weight];
  if (parameter.is_frozen) return {};
  MatrixGradient gradient{open(weight).slice_rows(0, parameter.rows), written_[weight]};
  written_[weight] = true;
  // With more ranks, a sum is finished by its reduction, and each rank squares only its share.
  const UnitId unit = parameter.unit.value();
  is_squared_[weight] = can_square && layout_.ranks == 1 && finishes_left_[unit] == 1;
  if (is_squared_[weight]) gradient.squares = {memory_.partial_squares.slice_rows(unit, 1), norm_scale_};
  return gradient;
}

void Gradients::add_rows(ParameterId table, const EmbedBackwardOp& op) {
  if (layout_.table.parameters[table].is_frozen) return;
  zero_if_unwritten(table);
  kernels_.embed_backward(open(table).slice_rows(0, layout_.table.parameters[table].rows), op);
}

void Gradients::finish(UnitId unit) {
  const UnitLayout& contents = layout_.units[unit];
  if (contents.matrices.empty()) return;
  start_turn(unit);
  const bool sums_now = --finishes_left_[unit] == 0 || layout_.shards_gradients();
  std::vector<Tensor> wholes;
  for (const ParameterId id : contents.matrices) {
    if (sums_now) zero_if_unwritten(id);
    wholes.push_back(memory_.sums[id]);
  }
  if (layout_.shards_gradients()) {
    reduce_slot(unit);
  } else if (sums_now) {
    reduce_whole(wholes, /*to_every_rank=*/layout_.stage == 0);
  }

  Slot& slot = slots_[slot_];
  if (layout_.shards_gradients() || (contents.offloads_optimizer && sums_now && layout_.ranks > 1)) {
    device_.transfer().record(*slot.reduced);
    slot.is_busy = true;
    slot.turn = turn_;
    if (contents.offloads_optimizer) slot.paged = unit;
  } else if (contents.offloads_optimizer) {
    release(turn_, unit);
  }
  slot_ = 1 - slot_;
  ++turn_;
  turn_has_started_ = false;
}

void Gradients::complete() {
  if (!memory_.small.empty()) reduce_whole({memory_.small}, /*to_every_rank=*/true);
  order_.compute_after_transfer();
  // The older slot first, so that sums are taken in the order of the finishes.
  settle(slot_);
  settle(1 - slot_);
  if (pager_) pager_->complete();
}

double Gradients::sum_of_squares() {
  const int64_t units = std::ssize(layout_.units);
  kernels_.add_squares(run_of(memory_.small), norm_scale_, memory_.partial_squares.slice_rows(units, 1));
  for (UnitId unit = 0; unit < units; ++unit) {
    if (!layout_.units[unit].offloads_optimizer) add_squares(unit);
  }
  const std::vector<float> sums = device_.read<float>(memory_.partial_squares);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

TieredTensor Gradients::summed(ParameterId id) const {
  const RowShare rows = layout_.updated(id);
  const TieredTensor sums =
      layout_.offloads_optimizer(id) ? pager_->stored(id) : TieredTensor{Tier::device, memory_.sums[id]};
  return sums.slice_rows(layout_.shards_gradients() ? 0 : rows.first, rows.count);
}

void Gradients::start_turn(UnitId unit) {
  if (std::exchange(turn_has_started_, true)) return;
  settle(slot_);
  if (!pager_) return;
  // A unit is in one window at a time.
  const std::optional<UnitId>& previous = slots_[1 - slot_].paged;
  if (previous == unit) settle(1 - slot_);
  if (layout_.units[unit].offloads_optimizer) pager_->claim(turn_, unit, memory_.sums);
  const UnitId next = finishes_[(turn_ + 1) % finishes_.size()];
  if (turn_ + 1 < turns_ && layout_.units[next].offloads_optimizer && next != unit && previous != next) {
    pager_->prefetch(turn_ + 1, next);
  }
}

const Tensor& Gradients::open(ParameterId id) {
  start_turn(layout_.table.parameters[id].unit.value());
  return layout_.shards_gradients() ? memory_.slots[slot_][id] : memory_.sums[id];
}

void Gradients::zero_if_unwritten(ParameterId id) {
  if (!written_[id]) kernels_.clear(open(id));
  written_[id] = true;
}

Tensor Gradients::run_of(const Tensor& whole) const {
  const int64_t rows = whole.rows / layout_.ranks;
  return whole.slice_rows(layout_.rank * rows, rows);
}

void Gradients::reduce_whole(const std::vector<Tensor>& wholes, bool to_every_rank) {
  if (layout_.ranks == 1) return;
  std::vector<ReducePart> reductions;
  std::vector<GatherPart> gathers;
  for (const Tensor& whole : wholes) {
    const Tensor run = run_of(whole);
    reductions.push_back({whole.row<float>(), run.row<float>(), run.rows * run.cols});
    gathers.push_back({run.data, whole.data, run.bytes()});
  }
  order_.transfer_after_compute();
  collectives_->of("the gradients that stay whole").reduce_scatter(std::move(reductions));
  if (to_every_rank) collectives_->all_gather(std::move(gathers));
}

void Gradients::reduce_slot(UnitId unit) {
  Slot& slot = slots_[slot_];
  std::vector<ReducePart> parts;
  for (const ParameterId id : layout_.units[unit].matrices) {
    const Tensor& whole = memory_.slots[slot_][id];
    const Tensor target = has_sum_[id] ? run_of(whole) : memory_.sums[id];
    parts.push_back({whole.row<float>(), target.row<float>(), target.rows * target.cols});
    if (has_sum_[id]) slot.to_add.push_back(id);
    has_sum_[id] = true;
    written_[id] = false;
  }
  order_.transfer_after_compute();
  collectives_->of(layout_.table.unit_names[unit]).reduce_scatter(std::move(parts));
}

void Gradients::settle(size_t slot) {
  if (!std::exchange(slots_[slot].is_busy, false)) return;
  device_.compute().wait(*slots_[slot].reduced);
  for (const ParameterId id : std::exchange(slots_[slot].to_add, {})) {
    kernels_.add(run_of(memory_.slots[slot][id]), memory_.sums[id]);
  }
  if (const auto unit = std::exchange(slots_[slot].paged, std::nullopt)) release(slots_[slot].turn, *unit);
}

void Gradients::release(int64_t turn, UnitId unit) {
  if (finishes_left_[unit] == 0) add_squares(unit);
  pager_->release(turn);
}

// Each unit has its own row of sums, so the norm does not depend on when they are taken.
void Gradients::add_squares(UnitId unit) {
  for (const ParameterId id : layout_.units[unit].matrices) {
    if (is_squared_[id]) continue;
    const Tensor run = layout_.shards_gradients() ? memory_.sums[id] : run_of(memory_.sums[id]);
    kernels_.add_squares(run.slice_rows(0, layout_.share(id).count), norm_scale_,
                         memory_.partial_squares.slice_rows(unit, 1));
  }
}

}  // namespace partita
