#include "partition/staged_adam.h"

#include <algorithm>

#include "core/master_weight.h"

namespace partita {
namespace {

// The host reads a disk straight into its stages.
bool relays_disk(const Layout& layout, Tier home) {
  return home == Tier::device && layout.offload.weights == Tier::disk;
}

}  // namespace

AdamOp StoredAdamOp::bound() const {
  AdamOp op = rule;
  op.weights = operands[kWeights].tensor;
  op.master_parts = operands[kMasterParts].tensor;
  op.gradient = operands[kGradient].tensor;
  op.first_moment = operands[kFirstMoment].tensor;
  op.second_moment = operands[kSecondMoment].tensor;
  return op;
}

std::vector<StagedAdam::Stage> StagedAdam::take_stages(TieredArena& arena, const Layout& layout, Tier home) {
  int64_t values = 0;
  for (ParameterId id = 0; id < std::ssize(layout.parameters); ++id) {
    values = std::max(values, layout.gradient_rows(id) * layout.table.parameters[id].cols);
  }
  values = std::min(values, layout.offload.piece_values);
  const bool stages_state = home == Tier::host && layout.offload.optimizer == Tier::disk;
  const auto take = [&](DType dtype, bool wanted) { return arena.take(home, dtype, wanted ? values : 0, 1).tensor; };
  std::vector<Stage> stages(layout.offload.piece_count);
  for (Stage& stage : stages) {
    stage.operands = {take(layout.dtype, true), take(master_part_type(layout.dtype), stages_state),
                      take(DType::f32, stages_state), take(DType::f32, stages_state), take(DType::f32, stages_state)};
  }
  return stages;
}

TierBytes StagedAdam::bytes_needed(const Layout& layout, Tier home) {
  return TieredArena::count([&](TieredArena& arena) { take_stages(arena, layout, home); }) +
         TierBytes{.host = 2 * Mover::host_bytes_needed(layout.offload, relays_disk(layout, home))};
}

StagedAdam::StagedAdam(Device& device, TrainingKernels& kernels, const Layout& layout, Tier home)
    : device_(device),
      kernels_(kernels),
      home_(home),
      home_stream_(home == Tier::device ? device.compute() : device.host()),
      piece_values_(layout.offload.piece_values),
      arena_(TieredArena::fitted(device, /*pinned=*/true, nullptr,
                                 [&](TieredArena& arena) { stages_ = take_stages(arena, layout, home); })),
      inbound_(device, layout.offload, relays_disk(layout, home)),
      outbound_(device, layout.offload, relays_disk(layout, home)),
      order_(device) {
  for (Stage& stage : stages_) {
    stage.filled = device.make_event();
    stage.emptied = device.make_event();
  }
}

void StagedAdam::run(const std::vector<StoredAdamOp>& ops) {
  std::vector<StoredAdamOp> pieces;
  for (const StoredAdamOp& op : ops) {
    const int64_t values = op.operands[StoredAdamOp::kWeights].flat().tensor.rows;
    for (int64_t first = 0; first < values; first += piece_values_) {
      for (Stored& operand : pieces.emplace_back(op).operands) {
        if (operand.tensor.empty()) continue;
        operand = operand.flat().slice_rows(first, std::min(piece_values_, values - first));
      }
    }
  }

  order_.order(device_.compute(), inbound_->stream());
  // A stage is refilled a step after it was sent out, so that the two directions overlap.
  const size_t lead = std::max<size_t>(stages_.size() - 1, 1);
  for (size_t next = 0, current = 0; current < pieces.size(); ++current) {
    for (; next < std::min(current + lead, pieces.size()); ++next)
      bring_in(pieces[next], stages_[next % stages_.size()]);
    step(pieces[current], stages_[current % stages_.size()]);
  }
  order_.order(outbound_->stream(), device_.compute());
}

std::vector<Move> StagedAdam::moves_of(const StoredAdamOp& piece, const Stage& stage, bool with_gradient) const {
  std::vector<Move> moves;
  for (size_t operand = 0; operand < piece.operands.size(); ++operand) {
    if (piece.operands[operand].tier == home_ || (operand == StoredAdamOp::kGradient && !with_gradient)) continue;
    moves.push_back({piece.operands[operand], stage.operands[operand].data});
  }
  return moves;
}

void StagedAdam::bring_in(const StoredAdamOp& piece, const Stage& stage) {
  inbound_->stream().wait(*stage.emptied);
  inbound_->fetch(moves_of(piece, stage, /*with_gradient=*/true), home_);
  inbound_->stream().record(*stage.filled);
}

void StagedAdam::step(const StoredAdamOp& piece, const Stage& stage) {
  StoredAdamOp staged = piece;
  for (size_t operand = 0; operand < piece.operands.size(); ++operand) {
    Stored& place = staged.operands[operand];
    if (place.tier != home_) place.tensor.data = stage.operands[operand].data;
  }
  home_stream_.wait(*stage.filled);
  kernels_.adam(staged.bound());
  order_.order(home_stream_, outbound_->stream());
  outbound_->store(moves_of(piece, stage, /*with_gradient=*/false), home_);
  outbound_->stream().record(*stage.emptied);
}

}  // namespace partita
