#include "partition/gradients.h"

#include <algorithm>
#include <numeric>
#include <utility>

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
      const Tensor whole = memory.sums[id];
      memory.sums[id] = arena.take(DType::f32, whole.rows / (layout.shards_gradients() ? layout.ranks : 1), whole.cols);
    }
  }
  for (size_t slot = 0; layout.shards_gradients() && slot < memory.slots.size(); ++slot) {
    const Tensor room = arena.take(DType::f32, 1, largest);
    memory.slots[slot].resize(layout.parameters.size());
    for (const UnitLayout& unit : layout.units) lay_out(layout, unit.matrices, room, memory.slots[slot]);
  }
  memory.partial_squares = arena.take(DType::f32, 1, TrainingKernels::kPartialSums);
  return memory;
}

int64_t Gradients::bytes_needed(const Layout& layout) {
  Arena counter;
  take_memory(counter, layout);
  return counter.used();
}

Gradients::Gradients(Device& device, TrainingKernels& kernels, Collectives* collectives, const Layout& layout,
                     std::vector<int64_t> finishes)
    : device_(device),
      kernels_(kernels),
      collectives_(collectives),
      layout_(layout),
      finishes_(std::move(finishes)),
      arena_(Arena::fitted(device, [&](Arena& arena) { memory_ = take_memory(arena, layout); })),
      slots_{Slot{device.make_event()}, Slot{device.make_event()}},
      order_(device) {}

void Gradients::begin(int64_t passes) {
  finishes_left_ = finishes_;
  for (int64_t& count : finishes_left_) count *= passes;
  written_.assign(memory_.sums.size(), false);
  has_sum_.assign(memory_.sums.size(), false);
  kernels_.clear(memory_.small);
}

void Gradients::add_product(ParameterId weight, const Tensor& output_gradient, const Tensor& input) {
  if (input.empty()) return;
  kernels_.multiply({.left = output_gradient,
                     .transposes_left = true,
                     .right = input,
                     .output = open(weight).slice_rows(0, output_gradient.cols),
                     .accumulate = written_[weight]});
  written_[weight] = true;
}

void Gradients::add_rows(ParameterId table, const EmbedBackwardOp& op) {
  zero_if_unwritten(table);
  kernels_.embed_backward(open(table).slice_rows(0, layout_.table.parameters[table].rows), op);
}

void Gradients::finish(UnitId unit) {
  const std::vector<ParameterId>& ids = layout_.units[unit].matrices;
  if (!layout_.shards_gradients() && --finishes_left_[unit] > 0) return;
  for (const ParameterId id : ids) zero_if_unwritten(id);
  if (layout_.shards_gradients()) return reduce_slot(unit);
  std::vector<Tensor> wholes(ids.size());
  std::transform(ids.begin(), ids.end(), wholes.begin(), [this](ParameterId id) { return memory_.sums[id]; });
  reduce_whole(wholes, /*to_every_rank=*/layout_.stage == 0);
}

void Gradients::complete() {
  reduce_whole({memory_.small}, /*to_every_rank=*/true);
  order_.compute_after_transfer();
  // The older slot first, so that sums are taken in the order of the finishes.
  settle(slot_);
  settle(1 - slot_);
}

double Gradients::sum_of_squares(float scale) {
  kernels_.clear(memory_.partial_squares);
  kernels_.add_squares(run_of(memory_.small), scale, memory_.partial_squares);
  for (const UnitLayout& unit : layout_.units) {
    for (const ParameterId id : unit.matrices) {
      const Tensor run = layout_.shards_gradients() ? memory_.sums[id] : run_of(memory_.sums[id]);
      kernels_.add_squares(run.slice_rows(0, layout_.share(id).count), scale, memory_.partial_squares);
    }
  }
  const std::vector<float> sums = device_.read<float>(memory_.partial_squares);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

Tensor Gradients::summed(ParameterId id) const {
  const RowShare rows = layout_.updated(id);
  return memory_.sums[id].slice_rows(layout_.shards_gradients() ? 0 : rows.first, rows.count);
}

const Tensor& Gradients::open(ParameterId id) {
  if (!layout_.shards_gradients()) return memory_.sums[id];
  settle(slot_);
  return memory_.slots[slot_][id];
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
  collectives_->reduce_scatter(std::move(reductions));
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
  collectives_->reduce_scatter(std::move(parts));
  device_.transfer().record(*slot.reduced);
  slot.is_busy = true;
  slot_ = 1 - slot_;
}

void Gradients::settle(size_t slot) {
  if (!std::exchange(slots_[slot].is_busy, false)) return;
  device_.compute().wait(*slots_[slot].reduced);
  for (const ParameterId id : std::exchange(slots_[slot].to_add, {})) {
    kernels_.drop({.input = run_of(memory_.slots[slot][id]), .output = memory_.sums[id], .accumulate = true});
  }
}

}  // namespace partita
