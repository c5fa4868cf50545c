#include "partition/optimizer.h"

#include <algorithm>

#include "core/master_weight.h"
#include "partition/row_loader.h"

namespace partita {
namespace {

bool pipelines_on_device(const Layout& layout) {
  const auto stays = [](const UnitLayout& unit) { return !unit.offloads_optimizer && !unit.is_constant; };
  return layout.offload.weights != Tier::device && std::any_of(layout.units.begin(), layout.units.end(), stays);
}

bool pipelines_on_host(const Layout& layout) { return layout.offload.optimizer != Tier::device; }

}  // namespace

const TieredTensor& Optimizer::State::of(StatePart part) const {
  return part == StatePart::weights ? master_parts : part == StatePart::first_moment ? first_moment : second_moment;
}

std::vector<Optimizer::State> Optimizer::take_states(TieredArena& arena, const Layout& layout) {
  std::vector<State> states;
  for (ParameterId id = 0; id < std::ssize(layout.parameters); ++id) {
    const Tier tier = layout.offloads_optimizer(id) ? layout.offload.optimizer : Tier::device;
    const int64_t rows = layout.updated(id).count;
    const int64_t cols = layout.table.parameters[id].cols;
    states.push_back(
        {arena.take(tier, master_part_type(layout.dtype), master_part_size(layout.dtype) > 0 ? rows : 0, cols),
         arena.take(tier, DType::f32, rows, cols), arena.take(tier, DType::f32, rows, cols)});
  }
  return states;
}

TierBytes Optimizer::bytes_needed(const Layout& layout) {
  return TieredArena::count([&](TieredArena& arena) { take_states(arena, layout); }) +
         (pipelines_on_device(layout) ? PipelinedAdam::bytes_needed(layout, Tier::device) : TierBytes()) +
         (pipelines_on_host(layout) ? PipelinedAdam::bytes_needed(layout, Tier::host) : TierBytes());
}

Optimizer::Optimizer(Device& device, TrainingKernels& kernels, Collectives* collectives, const ShardStore& store,
                     TrainingKernels* host_kernels, Disk* disk, Collectives* replicas)
    : device_(device),
      kernels_(kernels),
      collectives_(collectives),
      replicas_(replicas),
      store_(store),
      layout_(store.layout()),
      // Only the host touches state on the host, so none is pinned.
      arena_(TieredArena::fitted(device, /*pinned=*/false, disk,
                                 [&](TieredArena& arena) { states_ = take_states(arena, layout_); })),
      order_(device) {
  if (pipelines_on_device(layout_)) pipeline_on_device_.emplace(device, kernels, layout_, Tier::device);
  if (pipelines_on_host(layout_)) pipeline_on_host_.emplace(device, *host_kernels, layout_, Tier::host);
}

void Optimizer::load(StatePart part, const WeightReader& reader) {
  RowLoader loader(reader);
  std::vector<int16_t> differences;
  for (ParameterId id = 0; id < std::ssize(states_); ++id) {
    const Parameter& parameter = layout_.table.parameters[id];
    const TieredTensor& target = states_[id].of(part);
    if (target.tensor.empty()) continue;
    if (target.tensor.dtype == DType::f32) {
      loader.load(device_, parameter, layout_.updated(id), target);
      continue;
    }
    loader.read(parameter, layout_.updated(id), DType::f32, [&, target](int64_t done, const Tensor& masters) {
      differences.resize(masters.rows * masters.cols);
      std::transform(masters.row<float>(), masters.row<float>(masters.rows), differences.begin(),
                     [](float master) { return difference_of(master, to_bf16(master)); });
      write_tiered(device_, target.slice_rows(done, masters.rows), differences.data());
    });
  }
  loader.finish();
}

void Optimizer::step(const Gradients& gradients, const AdamOp& rule, bool decays_all,
                     const std::vector<size_t>& order) {
  std::vector<AdamOp> resident;
  std::vector<TieredAdamOp> for_device;
  std::vector<TieredAdamOp> for_host;
  const auto take_up = [&](const std::vector<ParameterId>& ids) {
    for (const ParameterId id : ids) {
      const Parameter& parameter = layout_.table.parameters[id];
      if (!parameter.trains) continue;
      const State& state = states_[id];
      TieredAdamOp op{
          rule, {weights_of(id), state.master_parts, gradients.summed(id), state.first_moment, state.second_moment}};
      if (!parameter.decays && !decays_all) op.rule.weight_decay = 0;
      if (layout_.offloads_optimizer(id)) {
        for_host.push_back(op);
      } else if (store_.place(id).tier != Tier::device) {
        for_device.push_back(op);
      } else {
        resident.push_back(op.bound());
      }
    }
  };
  take_up(layout_.small);
  std::vector<size_t> stepped;
  for (const size_t unit : order) {
    take_up(layout_.units[unit].matrices);
    const UnitLayout& own = layout_.units[unit];
    own.offloads_optimizer || (layout_.groups > 1 && !own.is_constant) ? left_.push_back({unit, for_host.size()})
                                                                       : stepped.push_back(unit);
  }
  // The small ones come last, since a GPU would run them faster than the host can launch them.
  std::for_each(resident.rbegin(), resident.rend(), [&](const AdamOp& op) { kernels_.adam(op); });
  if (pipeline_on_device_) {
    pipeline_on_device_->start(for_device);
    pipeline_on_device_->finish();
  }
  if (pipeline_on_host_) pipeline_on_host_->start(for_host);
  share_updates(stepped);
}

void Optimizer::settle(UnitId unit) {
  const auto last = std::ranges::find(left_, static_cast<size_t>(unit), &LeftUnit::unit);
  if (last == left_.end()) return;
  if (pipeline_on_host_) pipeline_on_host_->advance(last->steps);
  std::vector<size_t> stepped;
  std::transform(left_.begin(), last + 1, std::back_inserter(stepped), [](const LeftUnit& each) { return each.unit; });
  left_.erase(left_.begin(), last + 1);
  share_updates(stepped);
}

void Optimizer::settle_own_rows() {
  if (pipeline_on_host_) pipeline_on_host_->finish();
}

void Optimizer::share_updates(const std::vector<size_t>& units) {
  if (!layout_.shards_optimizer()) return;
  std::vector<GatherPart> wholes;
  std::vector<GatherPart> shards;
  for (const size_t unit : units) {
    for (const ParameterId id : layout_.units[unit].matrices) {
      const bool is_shard = layout_.parameters[id].sharded;
      if (is_shard && layout_.groups == 1) continue;
      const Tensor& stored = store_.stored(id);
      const int64_t run_bytes = stored.bytes() / (is_shard ? layout_.groups : layout_.ranks);
      (is_shard ? shards : wholes)
          .push_back({stored.data + (is_shard ? layout_.group() : layout_.rank) * run_bytes, stored.data, run_bytes});
    }
  }
  if (wholes.empty() && shards.empty()) return;
  order_.transfer_after_compute();
  if (!wholes.empty()) {
    collectives_->of("the updated weights").all_gather(std::move(wholes));
    order_.compute_after_transfer();
  }
  // Compute need not wait yet: training reads a shard only through a later gather.
  if (!shards.empty()) replicas_->of("the updated shards").all_gather(std::move(shards));
}

TieredTensor Optimizer::weights_of(ParameterId id) const {
  const RowShare rows = layout_.updated(id);
  return store_.place(id).slice_rows(rows.first - layout_.parameters[id].first_row, rows.count);
}

std::vector<RowRun> Optimizer::saved_runs() const {
  std::vector<RowRun> runs;
  for (ParameterId id = 0; id < std::ssize(states_); ++id) {
    const RowShare rows = layout_.share(id);
    if (rows.count > 0 && !layout_.table.parameters[id].is_frozen) runs.push_back({id, rows.first, rows.count});
  }
  return runs;
}

void Optimizer::read(StatePart part, const RowRun& run, float* host) const {
  const auto rows_of = [&](const TieredTensor& updated) {
    return updated.slice_rows(run.first_row - layout_.updated(run.id).first, run.rows);
  };
  const TieredTensor& state = states_[run.id].of(part);
  const TieredTensor source = rows_of(state.tensor.empty() ? weights_of(run.id) : state);
  if (source.tensor.dtype == DType::f32) return read_tiered(device_, source, host);
  std::vector<uint16_t> weights(run.rows * source.tensor.cols);
  std::vector<int16_t> differences(weights.size());
  read_tiered(device_, rows_of(weights_of(run.id)), weights.data());
  read_tiered(device_, source, differences.data());
  std::transform(weights.begin(), weights.end(), differences.begin(), host, master_of);
}

}  // namespace partita
