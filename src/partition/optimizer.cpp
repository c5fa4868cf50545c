#include "partition/optimizer.h"

#include <algorithm>

#include "core/master_weight.h"
#include "partition/row_loader.h"

namespace partita {

const Tensor& Optimizer::State::of(StatePart part) const {
  return part == StatePart::weights ? master_parts : part == StatePart::first_moment ? first_moment : second_moment;
}

std::vector<Optimizer::State> Optimizer::take_states(Arena& arena, const Layout& layout) {
  const int64_t part_size = master_part_size(layout.dtype);
  std::vector<State> states;
  for (ParameterId id = 0; id < std::ssize(layout.parameters); ++id) {
    const int64_t rows = layout.updated(id).count;
    const int64_t cols = layout.table.parameters[id].cols;
    states.push_back({arena.take(part_size == 2 ? DType::bf16 : DType::f32, part_size > 0 ? rows : 0, cols),
                      arena.take(DType::f32, rows, cols), arena.take(DType::f32, rows, cols)});
  }
  return states;
}

int64_t Optimizer::bytes_needed(const Layout& layout) {
  Arena counter;
  take_states(counter, layout);
  return counter.used();
}

Optimizer::Optimizer(Device& device, TrainingKernels& kernels, Collectives* collectives, const ShardStore& store)
    : device_(device),
      kernels_(kernels),
      collectives_(collectives),
      store_(store),
      layout_(store.layout()),
      arena_(Arena::fitted(device, [&](Arena& arena) { states_ = take_states(arena, layout_); })),
      order_(device) {}

void Optimizer::load(StatePart part, const WeightReader& reader) {
  RowLoader loader(reader);
  std::vector<int16_t> differences;
  for (ParameterId id = 0; id < std::ssize(states_); ++id) {
    const Parameter& parameter = layout_.table.parameters[id];
    const Tensor& target = states_[id].of(part);
    if (target.empty()) continue;
    if (target.dtype == DType::f32) {
      loader.load(device_, parameter, layout_.updated(id), target);
      continue;
    }
    loader.read(parameter, layout_.updated(id), DType::f32, [&](int64_t done, const Tensor& masters) {
      differences.resize(masters.rows * masters.cols);
      std::transform(masters.row<float>(), masters.row<float>(masters.rows), differences.begin(),
                     [](float master) { return difference_of(master, to_bf16(master)); });
      device_.write(target.slice_rows(done, masters.rows), differences);
    });
  }
}

void Optimizer::step(const Gradients& gradients, const AdamOp& rule, bool decays_small) {
  for (ParameterId id = 0; id < std::ssize(states_); ++id) {
    const Parameter& parameter = layout_.table.parameters[id];
    if (!parameter.trains) continue;
    AdamOp op = rule;
    op.weights = weights_of(id);
    op.master_parts = states_[id].master_parts;
    op.gradient = gradients.summed(id);
    op.first_moment = states_[id].first_moment;
    op.second_moment = states_[id].second_moment;
    if (!parameter.unit && !decays_small) op.weight_decay = 0;
    kernels_.adam(op);
  }
  if (layout_.shards_optimizer()) share_whole_weights();
}

void Optimizer::share_whole_weights() {
  std::vector<GatherPart> parts;
  for (const UnitLayout& unit : layout_.units) {
    for (const ParameterId id : unit.matrices) {
      if (layout_.parameters[id].sharded) continue;
      const Tensor& whole = store_.stored(id);
      const int64_t run_bytes = whole.bytes() / layout_.ranks;
      parts.push_back({whole.data + layout_.rank * run_bytes, whole.data, run_bytes});
    }
  }
  if (parts.empty()) return;
  order_.transfer_after_compute();
  collectives_->all_gather(std::move(parts));
  order_.compute_after_transfer();
}

Tensor Optimizer::weights_of(ParameterId id) const {
  const RowShare rows = layout_.updated(id);
  return store_.stored(id).slice_rows(rows.first - layout_.parameters[id].first_row, rows.count);
}

std::vector<RowRun> Optimizer::saved_runs() const {
  std::vector<RowRun> runs;
  for (ParameterId id = 0; id < std::ssize(states_); ++id) {
    const RowShare rows = layout_.share(id);
    if (rows.count > 0) runs.push_back({id, rows.first, rows.count});
  }
  return runs;
}

void Optimizer::read(StatePart part, const RowRun& run, float* host) const {
  const auto rows_of = [&](const Tensor& updated) {
    return updated.slice_rows(run.first_row - layout_.updated(run.id).first, run.rows);
  };
  const Tensor& state = states_[run.id].of(part);
  const Tensor source = rows_of(state.empty() ? weights_of(run.id) : state);
  if (source.dtype == DType::f32) return device_.download(host, source.data, source.bytes());
  const auto weights = device_.read<uint16_t>(rows_of(weights_of(run.id)));
  const auto differences = device_.read<int16_t>(source);
  std::transform(weights.begin(), weights.end(), differences.begin(), host, master_of);
}

}  // namespace partita
